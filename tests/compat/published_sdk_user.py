"""An application of the published SDK: `python -I published_sdk_user.py PORT PROTOCOL`."""

import asyncio
import sys

import hotkv.ai
import hotkv.asyncio

import hotkv

USAGE = hotkv.TokenUsage("claude-sonnet-5-5", input_tokens=100, output_tokens=180, cache_read_tokens=2200)
MESSAGES = [{"role": "user", "content": "Qual è l'orario?"}]


def has(record, **fields):
    assert {name: record[name] for name in fields} == fields, record


def is_missing(call, *arguments):
    try:
        call(*arguments)
    except hotkv.ResponseError as error:
        return "not found" in str(error)
    return False


def check_exact_cache(client):
    assert client.pcache_create("ns", max_entries=10, ttl=60, cost_per_hit=1e-5)
    assert client.pcache_set("ns", "q", "a", ttl=0, meta="note", usage=USAGE)
    assert client.pcache_set("ns", "past", "a", pxat=1)
    assert [client.pcache_get("ns", prompt) for prompt in ("q", "past")] == [b"a", None]
    assert client.pcache_getex("ns", "q") == (b"a", b"note", 2)
    assert client.pcache_config_set("ns", "cost_per_hit", 0.25)
    has(client.pcache_stats("ns"), entries=1, hits=2, misses=1, cost_saved_usd=0.5, usage_saved_cost_usd=0.00444)
    assert client.pcache_list() == [b"ns"]
    assert [client.pcache_del("ns", "q"), client.pcache_flush("ns"), client.pcache_drop("ns")] == [True, 0, True]
    assert is_missing(client.pcache_get, "ns", "q")


def check_semantic_cache(client):
    assert client.scache_create("ns", 3, ttl=60)
    assert client.scache_set("ns", "q", "a", [1e-30, 0.0, 0.0], usage=USAGE)
    assert client.scache_get("ns", [3e30, 0, 0], threshold=1) == (b"a", 1.0)
    assert client.scache_get("ns", [0.6, 0.8, 0]) is None
    assert client.scache_threshold("ns", 0.5)
    assert client.scache_get("ns", [0.6, 0.8, 0]) == (b"a", 0.6)
    has(client.scache_stats("ns"), entries=1, hits=2, misses=1, usage_saved_cache_read_tokens=4400)
    assert client.scache_list() == [b"ns"]
    assert [client.scache_flush("ns"), client.scache_drop("ns"), client.scache_flush("ns")] == [True, True, False]
    assert client.scache_get("ns", [1, 0, 0]) is None


def check_stats(client):
    assert client.llmstats_price_set("mine", 3, "15.5", cache_write_1h_usd_per_mtok=7)
    price = client.llmstats_price_get("mine")
    assert price == hotkv.LLMPrice("mine", "custom", True, False, 3, 15.5, 0.3, 3.75, 7)
    assert price in client.llmstats_price_list()
    assert client.llmstats_price_get("unknown").source == "unpriced"
    assert client.llmstats_bucket("app")
    assert client.llmstats_record("app", 10, 20, 30, 0.1 + 0.2, 12.4, error=True)
    assert client.llmstats_record("app", 1000, 0, 0, 0, 8, model="mine", cache_write_1h_tokens=1000)
    has(client.llmstats_get("app"), requests=2, errors=1, cost_usd=0.31, avg_latency_ms=10, cost_usd_1m=0.31)
    assert client.llmstats_list() == [b"app"]
    assert [client.llmstats_reset("app"), client.llmstats_drop("app"), client.llmstats_price_del("mine")] == [True] * 3
    assert is_missing(client.llmstats_get, "app")


def check_budgets(client):
    assert client.llmbudget_set("cap", 0, 0.3, 3600)
    assert [client.llmbudget_consume("cap", 1, 0.1) for _ in range(4)] == [True, True, True, False]
    assert client.llmbudget_reset("cap")
    assert client.llmbudget_consume("cap", usage=USAGE)
    has(
        client.llmbudget_status("cap"), tokens_used=2480, cost_used_usd=0.00222, cost_limit_usd=0.3, window_seconds=3600
    )
    for transaction in True, False:
        batch = client.pipeline(transaction=transaction)
        batch.llmbudget_consume("cap", 0, 1e-7)
        batch.llmbudget_list()
        assert batch.execute() == [True, [b"cap"]]
    assert client.llmbudget_drop("cap")
    assert is_missing(client.llmbudget_consume, "cap")


def check_helpers(client):
    for hit in False, True:
        prompts = hotkv.ai.PromptCache(client, "prompts", ttl=60)
        result = prompts.get_or_call("anthropic", "m", MESSAGES, lambda: ("a", USAGE), stats_bucket="calls")
        assert result == ("a", hit)
        questions = hotkv.ai.SemanticCache(client, "questions", 2)
        assert questions.get_or_call([1, 0.1 * hit], lambda: (b"a", USAGE)) == (b"a", hit)
    has(prompts.stats(), usage_saved_cost_usd=0.00222)
    has(questions.stats(), usage_saved_cost_usd=0.00222)
    has(client.llmstats_get("calls"), requests=2)


async def check_async_helpers(client):
    async def model():
        return b"b", USAGE

    async with client:
        prompts = hotkv.ai.AsyncPromptCache(client, "prompts", ttl=60)
        assert await prompts.get_or_call("anthropic", "m", MESSAGES, model) == ("a", True)
        questions = hotkv.ai.AsyncSemanticCache(client, "questions", 2)
        assert [await questions.get_or_call([0, 1], model) for _ in range(2)] == [(b"b", False), (b"b", True)]


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "port": int(sys.argv[1]), "resp3": sys.argv[2] == "3"}
    for check in check_exact_cache, check_semantic_cache, check_stats, check_budgets, check_helpers:
        check(hotkv.HotKV(**options))
    asyncio.run(check_async_helpers(hotkv.asyncio.HotKV(**options)))
    print("all checked")

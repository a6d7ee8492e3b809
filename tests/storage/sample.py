"""A little of everything that is stored. format_1.sql holds what `fill` left, so neither function may change."""

from tests.families import MARCH_10, PRICE, USAGE, at_cosine, pick

NOON, DAY = int(MARCH_10.timestamp()), 86_400

_COMMANDS = f"""
{PRICE}
LLMBUDGET.SET org 0 50000000 MONTH TZ Asia/Shanghai
LLMBUDGET.SET team 10000 0 3600 ROLLING PARENT org
LLMBUDGET.CHILDREN team 0 2 DAY
LLMBUDGET.CONSUME org 0 12345678.000001 ID large
LLMBUDGET.CONSUME team:ann 10 1.5
LLMBUDGET.RESERVE team:ann open 5 0.25
LLMBUDGET.RESERVE team released 0 0.5
LLMBUDGET.RELEASE team released
LLMBUDGET.SETTLE team settled 0 0 {USAGE} LATENCY 800 ROUTE chat PREFIX p1
LLMBUDGET.SET paused 0 1 600
LLMBUDGET.PAUSE paused
LLMSTATS.RECORD large 1 2 3 20000000 5 ERROR 1 ID recorded
LLMSTATS.INGEST old MODEL m CACHEWRITE1H 1000 AT {NOON - 100 * DAY} ID ingested
PCACHE.CREATE exact NORMALIZE TTL 1000 MAX_ENTRIES 50 COST_PER_HIT 0.5
PCACHE.CONFIG exact SET TTL 0
PCACHE.SET exact flushed a
PCACHE.FLUSH exact
PCACHE.SET exact Caffè espresso META note {USAGE}
PCACHE.SET exact brief a TTL 100 SCOPE s TAG t
PCACHE.SET exact unpriced a MODEL local INPUT 1000 RATE 0.5 EXTRA 1
PCACHE.GET exact caffè
PCACHE.GET exact missing
SCACHE.CREATE cosine 2
SCACHE.THRESHOLD cosine 0.8
SCACHE.SET cosine first A 1 0 {USAGE}
SCACHE.SET cosine second B 0 1 SCOPE s TAG t
SCACHE.GET cosine 1 0
SCACHE.GET cosine {at_cosine(0.85)}
SCACHE.CREATE l2 2 METRIC l2 THRESHOLD 0.1
SCACHE.SET l2 q a 3 4
SCACHE.CREATE ip 2 METRIC ip
SCACHE.CONFIG ip SET GUARD off
SCACHE.SET ip q a 3 4
SCACHE.CREATE text TEXT
SCACHE.SET text 'How do I reset my password?' link
SET flushed value
FLUSHDB
SET string value
SET brief value EX 100
INCRBY counter 41
HSET hash first 1 second 2
EXPIRE hash 5000
"""


def fill(kv):
    """For a server with `embed_words`, whose clock stands at `MARCH_10`."""
    for command in _COMMANDS.strip().splitlines():
        kv(command)
    kv("SET", b"\xff\0", "bytes")
    kv(f"SCACHE.REJECT cosine {kv('SCACHE.SEARCH cosine 1 0')[0]['id']} {at_cosine(0.85)}")


def check(server, kv):
    """Needs the same embedder and time, and changes the data."""
    for part in _check_stats, _check_budgets, _check_exact, _check_semantic, _check_keys:
        part(kv)
    assert kv("PCACHE.GET exact brief SCOPE s") == "a"
    server.advance(100)
    assert [kv("PCACHE.GET exact brief SCOPE s"), kv("GET brief")] == [None, None]
    server.advance(3500)
    assert pick(kv("LLMBUDGET.STATUS team"), "tokens_used tokens_held holds_expired") == (0, 0, 1)


def _check_stats(kv):
    kv("LLMSTATS.RECORD large 1 2 3 20000000 5 ERROR 1 ID recorded")
    assert kv("LLMSTATS.INGEST old MODEL m CACHEWRITE1H 1000 ID ingested") == "0.004000"
    fields = "requests errors cached_tokens cost_usd avg_latency_ms"
    assert pick(kv("LLMSTATS.GET large"), fields) == (1, 1, 3, "20000000.000000", "5.000000")
    lines = kv("LLMSTATS.REPORT BY name BY route BY prefix BY day")
    today, then = NOON - DAY // 2, NOON - DAY // 2 - 100 * DAY
    assert [pick(line, "name route prefix day spent_usd saved_provider_usd") for line in lines[2:]] == [
        ("large", "", "", today, "20000000.000000", "0.000000"),
        ("old", "", "", then, "0.004000", "-0.002000"),
        ("team", "chat", "p1", today, "0.002220", "0.004180"),
    ]
    assert [lines[0]["saved_semantic_usd"], lines[1]["saved_exact_usd"]] == ["0.002220"] * 2
    assert 760 < float(lines[-1]["cached_p50_ms"]) < 840
    assert kv("LLMSTATS.COST MODEL m CACHEWRITE5M 600000 CACHEWRITE1H 400000") == "3.100000"


def _check_budgets(kv):
    assert kv("LLMBUDGET.LIST") == ["org", "paused", "team", "team:ann"]
    assert kv("LLMBUDGET.CONSUME org 0 12345678.000001 ID large") == 1
    assert kv(f"LLMBUDGET.SETTLE team settled 0 0 {USAGE}") == "0.002220"
    assert kv("LLMBUDGET.RESERVE team:ann open 5 0.25") == 1
    fields = "tokens_used cost_used_usd cost_held_usd cost_limit_usd window_remaining requests_allowed parent"
    assert [pick(kv("LLMBUDGET.STATUS", name), fields) for name in ("org", "team", "team:ann")] == [
        (2490, "12345679.502221", "0.250000", "50000000.000000", 21 * DAY + 4 * 3600, 4, ""),
        (2490, "1.502220", "0.250000", "0.000000", 3600, 3, "org"),
        (10, "1.500000", "0.250000", "2.000000", DAY // 2, 2, "team"),
    ]
    assert kv("LLMBUDGET.SETTLE team released 0 0 MODEL unpriced") == "0.500000"
    assert [kv(f"LLMBUDGET.CONSUME {request}") for request in ("paused 0 0", "team:bob 0 3", "team:bob 0 2")] == [
        0,
        0,
        1,
    ]


def _check_exact(kv):
    assert kv("PCACHE.CREATE exact NORMALIZE TTL 1000 MAX_ENTRIES 50 COST_PER_HIT 0.5") == "OK"
    assert pick(kv("PCACHE.CONFIG exact GET"), "max_entries ttl cost_per_hit") == (50, 0, "0.500000")
    assert pick(kv("PCACHE.STATS exact"), "entries hits misses usage_saved_cost_usd") == (3, 1, 1, "0.002220")
    assert kv("PCACHE.GETEX exact CAFFÈ") == ["espresso", "note", 2]
    kv("LLMSTATS.PRICE SET local INPUT 2 OUTPUT 2")
    kv("PCACHE.GET exact unpriced")
    assert kv("PCACHE.STATS exact")["usage_saved_cost_usd"] == "1.005440"
    assert kv("PCACHE.INVALIDATE exact MODEL m") == 1


def _check_semantic(kv):
    assert pick(kv("SCACHE.STATS cosine"), "entries hits rejected_hits usage_saved_requests") == (2, 2, 1, 1)
    assert [kv(f"SCACHE.GET cosine {at_cosine(cosine)}") for cosine in (0.85, 0.86)] == [None, ["A", "0.860000"]]
    answer, _, entry = kv("SCACHE.GET cosine 0 1 SCOPE s WITHID")
    assert (answer, kv("SCACHE.INVALIDATE cosine TAG t")) == ("B", 1)
    assert kv("SCACHE.SET cosine second B 0 1 WITHID") > entry
    scores = [float(kv(f"SCACHE.GET {lookup}")[1]) for lookup in ("l2 3 4", "l2 0 0", "ip 1 1")]
    assert [round(score, 2) for score in scores] == [1, 0.17, 7]
    assert kv("SCACHE.CONFIG ip GET")["guard"] == "off"
    assert kv("SCACHE.GET text TEXT 'how do i reset my password'")[0] == "link"


def _check_keys(kv):
    assert kv.client.dbsize() == 5
    assert kv.client.mget("string", b"\xff\0", "flushed") == ["value", "bytes", None]
    assert kv.client.incr("counter") == 42
    assert kv.client.hgetall("hash") == {"first": "1", "second": "2"}
    assert [kv.client.ttl(key) for key in ("string", "brief", "hash")] == [-1, 100, 5000]

from itertools import count

import pytest
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import hotkv
from hotkv.client.langchain import HotKVCache

USAGE = {"input_tokens": 2300, "output_tokens": 180, "total_tokens": 2480, "input_token_details": {"cache_read": 2200}}


@pytest.fixture
def chat(client):
    calls = count(1)

    class Model(BaseChatModel):
        temperature: float = 0
        ending: str = "end_turn"
        tool_calls: list = []  # noqa: RUF012
        _llm_type = property(lambda self: "counting")
        _identifying_params = property(lambda self: {"temperature": self.temperature})

        def _generate(self, messages, stop=None, run_manager=None):
            metadata = {"model_name": "claude-sonnet-5-5", "stop_reason": self.ending}
            message = AIMessage(
                str(next(calls)), usage_metadata=USAGE, response_metadata=metadata, tool_calls=self.tool_calls
            )
            return ChatResult(generations=[ChatGeneration(message=message)])

    return lambda **settings: Model(cache=HotKVCache(client, "support", semantic=True), **settings)


async def test_both_layers_serve_a_chat_model_and_the_books_follow(kv, chat):
    model = chat()
    replies = [model.invoke("Why not?"), await model.ainvoke("Why not?"), model.invoke("why not")]
    assert [reply.content for reply in replies] == ["1"] * 3
    assert replies[0].id != replies[1].id
    (total,) = kv("LLMSTATS.REPORT")
    assert [total[f"{each}_usd"] for each in ("spent", "saved_exact", "saved_semantic")] == ["0.002220"] * 3


def test_another_conversation_or_setting_misses(chat):
    def ask(model, person):
        return model.invoke([("human", f"Who is {person}?"), ("ai", "Famous."), ("human", "How old is he?")]).content

    assert [ask(chat(), "Lincoln"), ask(chat(), "Messi"), ask(chat(temperature=1), "Messi")] == ["1", "2", "3"]


def test_a_cut_off_answer_is_not_stored(chat):
    assert [chat(ending="max_tokens").invoke("Why?").content for _ in range(2)] == ["1", "2"]


def test_a_tool_call_matches_only_exactly(chat):
    model = chat(ending="tool_use", tool_calls=[{"name": "look_up", "args": {"order": 1}, "id": "call_1"}])
    first, again, reworded = map(model.invoke, ["Why?", "Why?", "why"])
    assert (again.content, again.tool_calls, reworded.content) == ("1", first.tool_calls, "2")


def test_a_text_model_is_cached_and_clearing_touches_nothing_else(kv, client):
    model = FakeListLLM(responses=["one", "two"], cache=HotKVCache(client))
    client.answer("support", "Why?", lambda: "Because.")
    assert [model.invoke("[1]"), model.invoke("[1]")] == ["one", "one"]
    model.cache.clear()
    assert (model.invoke("[1]"), kv("PCACHE.STATS support")["entries"]) == ("two", 1)


def test_a_budget_is_refused_rather_than_ignored(client):
    with pytest.raises(hotkv.HotKVError, match="no budget"):
        HotKVCache(client, budget="acme")

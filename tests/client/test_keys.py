"""What does and does not go into the exact key."""

import pytest

from tests.client.sdk_calls import APIS, method_of, request, sdk_client
from tests.client.stand_in import StandIn

MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize("api", APIS)
def test_endpoints_are_kept_apart_and_api_keys_make_no_difference(kv, client, provider, api):
    def layer(url, **settings):
        with sdk_client(api, url, **settings) as sdk:
            return client.cached(method_of(api, sdk), name="support", semantic=True).answer(**request(api)).layer

    headers = "headers" if api == "gemini" else "default_headers"
    with StandIn() as other:
        assert [layer(provider.url), layer(other.url), layer(provider.url, key="two")] == ["model", "model", "exact"]
    assert layer(provider.url, **{headers: {"X-Api-Key": "three", "traceparent": "00-1"}}) == "exact"
    assert layer(provider.url, **{headers: {"X-Route": "elsewhere"}}) == "model"


def schema(*names):
    properties = {name: {"type": "string"} for name in names}
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": {"properties": properties}}}}


@pytest.mark.parametrize(
    ("one", "other", "layer"),
    [
        ({"temperature": 1}, {"temperature": 1.0}, "exact"),
        ({"top_p": 0.5, "seed": 1}, {"seed": 1, "top_p": 0.5}, "exact"),
        ({"seed": 1}, {"extra_body": {"seed": 1}}, "exact"),
        ({"stop": ["a"]}, {"stop": ("a",), "stream": False, "timeout": 30}, "exact"),
        ({"logit_bias": {10: 1, 9: 2}}, {"logit_bias": {"9": 2, "10": 1}}, "exact"),
        ({"extra_body": {"flag": 1}}, {"extra_body": {"flag": True}}, "model"),
        ({"stop": ["a", "b"]}, {"stop": ["b", "a"]}, "model"),
        ({"stop": ["ab", "c"]}, {"stop": ["a", "bc"]}, "model"),
        ({}, {"extra_headers": {"X-Beta": "on"}}, "model"),
        ({}, {"extra_query": {"api-version": "2"}}, "model"),
        ({}, {"extra_body": {"enable_thinking": True}}, "model"),
        (schema("reason", "verdict"), schema("verdict", "reason"), "model"),
    ],
)
def test_only_what_may_shape_the_answer_tells_requests_apart(wrap, one, other, layer):
    create = wrap()
    create(model="gpt-4o", messages=MESSAGES, **one)
    assert create.answer(model="gpt-4o", messages=MESSAGES, **other).layer == layer


def cyclic():
    (loop := []).append(loop)
    return loop


@pytest.mark.parametrize("context", [object(), {1, 2}, {1: "a", "1": "b"}, 2**70, "\ud800", print, cyclic()], ids=type)
def test_a_request_with_no_canonical_form_is_answered_and_not_cached(client, caplog, context):
    assert [client.answer("support", "Why?", lambda: "Yes.", context=context).layer for _ in range(2)] == ["model"] * 2
    assert "cannot be cached" in caplog.text


def test_a_gemini_call_that_runs_python_functions_is_charged_and_not_cached(kv, wrap):
    def look_up(order: int) -> str:
        return "Sent."

    create = wrap("gemini", budget="acme")
    for _ in range(2):
        create(model="gemini-2.5-flash", contents="Where?", config={"tools": [look_up]})
    assert kv("LLMSTATS.GET acme")["requests"] == 2


def test_a_conversation_that_the_provider_keeps_is_never_cached(wrap):
    create = wrap("responses", semantic=True)
    assert [create.answer(**request("responses"), conversation="conv_1").layer for _ in range(2)] == ["model"] * 2


def test_an_image_beside_the_question_belongs_to_the_semantic_scope(wrap):
    def layer(image, question):
        content = [{"type": "image_url", "image_url": {"url": f"data:,{image}"}}, {"type": "text", "text": question}]
        return create.answer(model="gpt-4o", messages=[{"role": "user", "content": content}]).layer

    create = wrap(semantic=True)
    assert [layer(1, "What is it?"), layer(2, "What is it?"), layer(1, "what is it")] == ["model", "model", "semantic"]

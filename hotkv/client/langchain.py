"""A LangChain cache. It needs the `langchain` extra."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Unpack

from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, Generation

from hotkv.client.books import Tab
from hotkv.client.caches import Place
from hotkv.client.clients import Client
from hotkv.client.keys import NotCanonicalError
from hotkv.client.options import Options, Policy
from hotkv.client.results import Usage
from hotkv.client.runtime import run_blocking
from hotkv.client.transcripts import Outcome
from hotkv.errors import InvalidArgumentError
from hotkv.providers.fields import Fields, first, object_in

_OPTIONS = ("scope", "tags", "version", "ttl", "semantic", "threshold")
_ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_GOOD_ENDINGS = (
    "stop",
    "end_turn",
    "stop_sequence",
    "completed",
    "complete",
    "tool_calls",
    "tool_use",
    "function_call",
)


class HotKVCache(BaseCache):
    """Serves both layers, and records each model call in the bucket `name`.

    LangChain does not tell a cache when a call fails, so there are no budgets or leases here.
    """

    def __init__(self, client: Client | None = None, name: str = "langchain", **options: Unpack[Options]) -> None:
        if not isinstance(client, Client | None):
            raise InvalidArgumentError("HotKVCache takes a hotkv.Client, which serves async chains too")
        if unusable := options.keys() - _OPTIONS:
            raise InvalidArgumentError(f"HotKVCache has no {min(unusable)}; its options are {', '.join(_OPTIONS)}")
        self._core = (client or Client())._core
        self._policy = Policy(name, options)

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        place, caches = self._place(prompt, llm_string), self._core.caches
        hit = place and (run_blocking(caches.exact(place)) or run_blocking(caches.semantic(place)))
        try:
            return [_revived(stored) for stored in json.loads(hit.entry)] if hit else None
        except (ValueError, KeyError, TypeError) as error:
            self._core.warnings.warn("a stored answer could not be read", type(error).__name__)
            return None

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        tab = Tab(self._policy, Usage(""), None, called=True)
        usage = run_blocking(self._core.books.record(tab, Outcome(_usage(return_val))))
        place = self._place(prompt, llm_string)
        if place is None or not return_val or not all(map(_is_whole, return_val)):
            return
        try:
            entry = json.dumps([_stored(generation) for generation in return_val], default=_pydantic_fields).encode()
        except (TypeError, ValueError) as error:
            self._core.warnings.warn("an answer was not stored", error)
            return
        run_blocking(self._core.caches.store(place, None, entry, all(map(_is_only_text, return_val)), usage))

    def clear(self, **kwargs: Any) -> None:
        """Empties this cache's name alone."""
        run_blocking(self._core.caches.flush(self._policy.name))

    def _place(self, prompt: str, llm_string: str) -> Place | None:
        document = {"api": "langchain", "body": {"llm": llm_string, "prompt": _conversation(prompt)}}
        with suppress(NotCanonicalError):
            return Place(self._policy, document, "prompt")
        return None


def _conversation(prompt: str) -> Any:
    """A chat model's prompt is its messages as JSON. Any other is text, and all of it is the question."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return [_message(message) for message in json.loads(prompt)] or prompt
    return prompt


def _message(serialized: Fields) -> Fields:
    fields = serialized["kwargs"]
    role = "user" if fields["type"] == "human" else "other"
    return {"role": role, "content": fields["content"], "rest": {**serialized, "kwargs": {**fields, "content": None}}}


def _ai_message(generation: Generation) -> AIMessage | None:
    message = getattr(generation, "message", None)
    return message if isinstance(message, AIMessage) else None


def _metadata(generation: Generation) -> Fields:
    message = _ai_message(generation)
    return {**(generation.generation_info or {}), **(message.response_metadata if message else {})}


def _is_whole(generation: Generation) -> bool:
    message, ending = _ai_message(generation), first(_metadata(generation), *_ENDING_FIELDS)
    if message and (message.invalid_tool_calls or message.additional_kwargs.get("refusal")):
        return False
    has_content = generation.text.strip() or not _is_only_text(generation)
    return bool(has_content) and (ending is None or str(ending).lower() in _GOOD_ENDINGS)


def _is_only_text(generation: Generation) -> bool:
    message = _ai_message(generation)
    if message is None:
        return True
    kinds = {block.get("type") for block in message.content if isinstance(block, dict)}
    calls = message.tool_calls or first(message.additional_kwargs, "function_call", "tool_calls")
    return not calls and kinds <= {"text", "thinking", "reasoning"}


def _usage(generations: Sequence[Generation]) -> Usage | None:
    """Each choice repeats the usage of the whole call. LangChain counts cached tokens inside the input."""
    message = _ai_message(generations[0]) if generations else None
    if message is None or not message.usage_metadata:
        return None
    counts, details = message.usage_metadata, object_in(message.usage_metadata.get("input_token_details"))
    read, long = details.get("cache_read") or 0, details.get("ephemeral_1h_input_tokens") or 0
    short = details.get("ephemeral_5m_input_tokens") or max((details.get("cache_creation") or 0) - long, 0)
    model = str(first(_metadata(generations[0]), "model_name", "model", "model_id") or "")
    return Usage(
        model, max(counts["input_tokens"] - read - short - long, 0), counts["output_tokens"], read, short, long
    )


def _stored(generation: Generation) -> Fields:
    """Without the message's id, by which a graph would take a second answer for an edit of the first."""
    if isinstance(generation, ChatGeneration):
        message = message_to_dict(generation.message.model_copy(update={"id": None}))
        return {"message": message, "info": generation.generation_info}
    return {"text": generation.text, "info": generation.generation_info}


def _pydantic_fields(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return value.model_dump(mode="json")


def _revived(stored: Fields) -> Generation:
    if "message" in stored:
        return ChatGeneration(message=messages_from_dict([stored["message"]])[0], generation_info=stored["info"])
    return Generation(text=stored["text"], generation_info=stored["info"])

"""What the client knows of the providers' SDKs. It imports one only after being handed something from it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from hotkv.client import transcripts
from hotkv.client.keys import is_given
from hotkv.errors import InvalidArgumentError
from hotkv.providers.fields import Fields, first, object_in
from hotkv.providers.requests import Shape

# Credentials, and what differs between runs or machines without shaping the answer.
_UNKEYED = frozenset(
    {"authorization", "proxy-authorization", "api-key", "x-api-key", "x-goog-api-key", "key", "api_key"}
    | {"content-type", "user-agent", "x-goog-api-client", "x-server-timeout", "idempotency-key"}
    | {"x-request-id", "x-client-request-id", "traceparent", "tracestate", "baggage"}
)
_TRANSPORT_ARGUMENTS = ("timeout", "stream_options", "extra_headers", "extra_query", "extra_body")
_USER_INFO = re.compile(r"(?<=://)[^/]*@")


class HttpRequest(NamedTuple):
    url: str
    headers: dict[str, Any]
    query: dict[str, Any]
    body: dict[str, Any]
    streams: bool


@dataclass
class Api:
    """As OpenAI's and Anthropic's SDKs have it, which come from one generator."""

    shape: Shape
    format: transcripts.Format
    conversation: str
    """The argument that holds it."""
    types: str
    """The module of the two types below."""
    response_type: str
    event_type: str
    server_state: tuple[str, ...] = ()
    """Arguments that name something that the provider keeps and changes, so that one request has many meanings."""

    def request(self, method: Any, arguments: Fields) -> HttpRequest:
        client = method.__self__._client
        body = {key: value for key, value in arguments.items() if key not in _TRANSPORT_ARGUMENTS}
        body.update(arguments.get("extra_body") or ())
        headers = _keyed(client._custom_headers, arguments.get("extra_headers"), lower=True)
        query = _keyed(client.default_query, arguments.get("extra_query"))
        return HttpRequest(_url(client.base_url), headers, query, body, bool(body.pop("stream", False)))

    def asking_for_usage(self, arguments: Fields) -> Fields | None:
        """The arguments of a stream that would not report its usage, changed so that it does."""
        options = arguments.get("stream_options") or {}
        if self.shape != "openai-chat" or "include_usage" in options:
            return None
        return {**arguments, "stream_options": {**options, "include_usage": True}}

    def transcribe(self, response: Any, transcript: transcripts.Transcript) -> Fields:
        """Adds a response or an event. The SDKs pass on whatever an endpoint sends, and so must we."""
        try:
            transcript.add(document := self.dump(response))
        except (AttributeError, TypeError, ValueError):
            transcript.spoiled, document = True, {}
        return document

    def dump(self, response: Any) -> Fields:
        return object_in(response.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False))

    def load(self, document: Fields, arguments: Fields, is_event: bool) -> Any:
        """As leniently as the SDK reads a reply, since compatible endpoints stray from its types."""
        construct, response_type, event_type = self._loaded
        if is_event:
            return construct(type_=event_type, value=document)
        response = construct(type_=response_type, value=document)
        response._request_id = None
        return response

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        types, models = import_module(self.types), import_module(f"{self.types.partition('.')[0]}._models")
        return models.construct_type, getattr(types, self.response_type), getattr(types, self.event_type)


class GeminiApi(Api):
    def request(self, method: Any, arguments: Fields) -> HttpRequest:
        client = method.__self__._api_client
        config = _set_fields(arguments.get("config"))
        common = _set_fields(client._http_options)
        own = _set_fields(config.pop("http_options", None) or config.pop("httpOptions", None))
        url = _url(first(own, "base_url", "baseUrl") or common.get("base_url"))
        url += f"/{first(own, 'api_version', 'apiVersion') or common.get('api_version', '')}"
        if client.project:
            url += f"/projects/{client.project}/locations/{client.location}"
        body = {**arguments, "config": config}
        if extra := {**common.get("extra_body", {}), **(first(own, "extra_body", "extraBody") or {})}:
            body["extra_body"] = extra
        headers = _keyed(common.get("headers"), own.get("headers"), lower=True)
        return HttpRequest(url, headers, {}, body, method.__name__.endswith("_stream"))

    def dump(self, response: Any) -> Fields:
        local = {"sdk_http_response", "parsed", "automatic_function_calling_history"}
        return object_in(response.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=local))

    def load(self, document: Fields, arguments: Fields, is_event: bool) -> Any:
        config = _set_fields(arguments.get("config"))
        schema = first(config, "response_schema", "responseSchema", "response_json_schema", "responseJsonSchema")
        response_type = getattr(import_module(self.types), self.response_type)
        if schema is None:
            return response_type.model_validate(document)
        # This is where the SDK fills in `parsed`.
        return response_type._from_response(response=document, kwargs={"config": {"response_schema": schema}})


def api_of_method(method: Any) -> Api:
    owner, name = type(getattr(method, "__self__", None)), getattr(method, "__name__", "")
    for module, kind, api in _apis():
        names = ("generate_content", "generate_content_stream") if api.shape == "gemini" else ("create",)
        if owner.__module__.startswith(module) and owner.__name__.removeprefix("Async") == kind and name in names:
            return api
    raise InvalidArgumentError(
        "cached takes an SDK client's own chat.completions.create, responses.create, messages.create, "
        "models.generate_content or models.generate_content_stream; for any other function use answer"
    )


def api_of_response(response: object) -> Api | None:
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(response).__mro__}
    return next((api for _, _, api in _apis() if (api.types.partition(".")[0], api.response_type) in kinds), None)


def is_async(method: Any) -> bool:
    return type(method.__self__).__name__.startswith("Async")


def _apis() -> Iterator[tuple[str, str, Api]]:
    """Each with the module and the class that its methods belong to."""
    chat = "openai.types.chat", "ChatCompletion", "ChatCompletionChunk"
    yield "openai.resources.chat", "Completions", Api("openai-chat", transcripts.CHAT, "messages", *chat)
    responses = "openai.types.responses", "Response", "ResponseStreamEvent", ("conversation",)
    yield "openai.resources.responses", "Responses", Api("openai-responses", transcripts.RESPONSES, "input", *responses)
    for beta, prefix in ("", ""), (".beta", "Beta"):
        types = f"anthropic.types{beta}", f"{prefix}Message", f"{prefix}RawMessageStreamEvent"
        api = Api("anthropic", transcripts.ANTHROPIC, "messages", *types, ("container", "thread"))
        yield f"anthropic.resources{beta}.messages", "Messages", api
    gemini = "google.genai.types", "GenerateContentResponse", "GenerateContentResponse"
    yield "google.genai.models", "Models", GeminiApi("gemini", transcripts.GEMINI, "contents", *gemini)


def _url(base: object) -> str:
    return _USER_INFO.sub("", str(base), count=1).rstrip("/")


def _keyed(common: Mapping[str, Any] | None, own: Mapping[str, Any] | None, lower: bool = False) -> dict[str, Any]:
    merged = {key.lower() if lower else key: value for each in (common, own) if each for key, value in each.items()}
    return {key: value for key, value in merged.items() if key not in _UNKEYED and is_given(value)}


def _set_fields(settings: Any) -> dict[str, Any]:
    """Of a pydantic model or a dict."""
    return {key: value for key, value in dict(settings or ()).items() if value is not None}

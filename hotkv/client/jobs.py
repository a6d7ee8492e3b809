"""The kinds of request that the client serves: each knows its key, its estimate, and how to call the model."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from hotkv.client import keys
from hotkv.client.options import check_usage
from hotkv.client.results import Usage
from hotkv.client.sdks import Api, api_of_response
from hotkv.client.transcripts import Outcome, Transcript
from hotkv.errors import InvalidArgumentError
from hotkv.providers.fields import Fields, first, object_in
from hotkv.providers.requests import estimate_tokens, read_request

DEFAULT_OUTPUT_TOKENS = 4_096
"""Reserved for a request that sets no limit of its own."""


class Job(ABC):
    conversation: str
    """The member of the document's body that ends with the question."""
    streams = False

    @abstractmethod
    def document(self) -> Fields:
        """All that shapes the answer. May raise NotCanonicalError."""

    @abstractmethod
    def estimate(self) -> tuple[Usage, str | None]:
        """And the prefix hash."""

    @abstractmethod
    def invoke(self) -> Any: ...

    @abstractmethod
    def judge(self, response: Any) -> tuple[Any, Outcome]:
        """The value for the caller, and what to make of the call."""

    @abstractmethod
    def revive(self, entry: bytes) -> Any:
        """The value for the caller, from a stored entry."""


class QuestionJob(Job):
    """A question for any function."""

    conversation = "question"

    def __init__(self, question: str, call: Callable[..., Any], model: str, context: object) -> None:
        if not isinstance(question, str) or not isinstance(model, str) or not callable(call):
            raise InvalidArgumentError("answer takes a name, the question as text, and a function that asks the model")
        self._question, self._call, self._model, self._context = question, call, model, context

    def document(self) -> Fields:
        return {"api": "answer", "body": {"context": self._context, "model": self._model, "question": self._question}}

    def estimate(self) -> tuple[Usage, str | None]:
        context = "" if self._context is None else str(keys.as_sent(self._context))
        return Usage(self._model, estimate_tokens(self._question + context), DEFAULT_OUTPUT_TOKENS), None

    def invoke(self) -> Any:
        return self._call(self._question) if _takes_question(self._call) else self._call()

    def judge(self, response: Any) -> tuple[Any, Outcome]:
        match response:
            case str(text):
                outcome = Outcome(only_text=True)
            case (str(text), Usage() as usage):
                outcome = Outcome(check_usage(usage), only_text=True)
            case _ if api := api_of_response(response):
                transcript = Transcript(api.format)
                api.transcribe(response, transcript)
                text, outcome = "".join(transcript.texts), transcript.outcome(streamed=False)
                if outcome.entry is None or not outcome.only_text:
                    return text, outcome._replace(entry=None)
            case _:
                if inspect.iscoroutine(response):
                    response.close()
                    raise InvalidArgumentError("this call is a coroutine function, which needs hotkv.AsyncClient")
                raise InvalidArgumentError(
                    f"the call returned {type(response).__name__}: return text, (text, Usage) or an SDK's response"
                )
        return text, outcome._replace(entry=text.encode(errors="surrogatepass") if text.strip() else None)

    def revive(self, entry: bytes) -> Any:
        return entry.decode(errors="surrogatepass")


class SdkJob(Job):
    """A call of an SDK's own method."""

    def __init__(self, api: Api, method: Any, arguments: Fields) -> None:
        self.api, self._method = api, method
        # The SDKs take any iterable, and an iterator can be read only once.
        self._arguments = {key: list(each) if isinstance(each, Iterator) else each for key, each in arguments.items()}
        self._request = api.request(method, self._arguments)
        self.conversation, self.streams = api.conversation, self._request.streams
        self._asking_for_usage = api.asking_for_usage(self._arguments) if self.streams else None

    def document(self) -> Fields:
        url, headers, query, body, streams = self._request
        if stateful := next(filter(body.get, self.api.server_state), None):
            raise keys.NotCanonicalError(f"its {stateful} is kept by the provider")
        return {"api": self.api.shape, "body": body, "headers": headers, "query": query, "stream": streams, "url": url}

    def estimate(self) -> tuple[Usage, str | None]:
        request = read_request(keys.as_sent(self._request.body) or {}, self.api.shape)
        limit = request.output_limit if request.output_limit and request.output_limit > 0 else DEFAULT_OUTPUT_TOKENS
        return Usage(request.model or "", request.input_tokens, limit * self._choices), request.prefix_hash

    def invoke(self) -> Any:
        return self._method(**self._asking_for_usage or self._arguments)

    def transcript(self) -> Transcript:
        return Transcript(self.api.format, self._choices)

    def judge(self, response: Any) -> tuple[Any, Outcome]:
        transcript = self.transcript()
        self.api.transcribe(response, transcript)
        return response, transcript.outcome(streamed=False)

    def revive(self, entry: bytes) -> Any:
        stored = json.loads(entry)
        if not self.streams:
            return self.api.load(dict(stored), self._arguments, False)
        shown = [event for event in stored if self.shows(event)]
        return (self.api.load(event, self._arguments, True) for event in shown)

    def shows(self, event: Fields) -> bool:
        """A caller who did not ask for usage does not expect a chunk without choices."""
        return not (self._asking_for_usage and event.get("usage") and not event.get("choices"))

    @property
    def _choices(self) -> int:
        body = self._request.body
        count = body.get("n") or first(object_in(body.get("config")), "candidate_count", "candidateCount")
        return count if type(count) is int and count > 0 else 1


def _takes_question(call: Callable[..., Any]) -> bool:
    """A parameter with a default is not for the question: it is how a lambda binds a variable."""
    try:
        parameters = inspect.signature(call).parameters.values()
    except ValueError:
        return True
    return any(each.default is each.empty and each.kind < each.KEYWORD_ONLY for each in parameters)

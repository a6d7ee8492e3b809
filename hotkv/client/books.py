"""Reserving before a call and recording it afterwards, under one id, however long the server is away."""

import secrets
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, perf_counter
from typing import NamedTuple

from hotkv import limits
from hotkv.client.failures import BudgetExceeded, Unavailable, Warnings, log
from hotkv.client.options import Policy
from hotkv.client.results import Usage
from hotkv.client.runtime import Command
from hotkv.client.transcripts import Outcome
from hotkv.client.wire import Wire, fields_of
from hotkv.errors import HotKVError, quoted
from hotkv.providers.models import canonical, undated

_BACKLOG = 100_000
# The server remembers an id for an hour. A later retry might charge twice.
_RETRY_FOR_SECONDS = 3_300
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_FAILURES_PER_ROUND = 4
_COUNTS = ("INPUT", "OUTPUT", "CACHEREAD", "CACHEWRITE5M", "CACHEWRITE1H")


class _Posting(NamedTuple):
    name: bytes
    command: Command
    deadline: float


@dataclass
class Tab:
    """One call's page in the books."""

    policy: Policy
    estimate: Usage
    prefix: str | None
    called: bool = False
    called_at: float | None = None
    may_be_held: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(12))

    @property
    def held(self) -> Command:
        reserve = self.policy.reserve
        if isinstance(reserve, str):
            return self.estimate.input + self.estimate.output, reserve
        return 0, 0, *usage_options(reserve or self.estimate)


def usage_options(usage: Usage, half_price: bool = False) -> Command:
    counts = [word for option, count in zip(_COUNTS, usage[1:], strict=True) if count for word in (option, str(count))]
    return "MODEL", _model_id(usage.model), *counts, *(("RATE", "0.5") if half_price else ())


class Books:
    def __init__(self, wire: Wire, warnings: Warnings) -> None:
        self._wire = wire
        self._warnings = warnings
        self._backlog: dict[str, _Posting] = {}
        self._couriers: dict[Hashable, object] = {}

    async def admit(self, tab: Tab) -> None:
        if budget := tab.policy.budget:
            await self._reserve(tab, budget)
        tab.called, tab.called_at = True, perf_counter()

    async def record(self, tab: Tab, outcome: Outcome) -> Command:
        """Closes the tab. Returns the call's usage as options, if it is known."""
        name, budget = tab.policy.name, tab.policy.budget
        if not tab.called:
            if budget and tab.may_be_held:
                self._defer(tab.id, budget, ("LLMBUDGET.RELEASE", budget, tab.id))
            return ()
        call: Command = "ERROR", int(outcome.failed), "ROUTE", name, "PREFIX", tab.prefix or ""
        if tab.called_at is not None:
            call = *call, "LATENCY", f"{(perf_counter() - tab.called_at) * 1000:.3f}"
        used: Command = ()
        if outcome.usage is not None:
            model = await self._billed_model(budget or name, tab.estimate.model, outcome.usage.model)
            used = usage_options(outcome.usage._replace(model=model), outcome.half_price)
        if not budget:
            amount = used or usage_options(Usage(tab.estimate.model))
            await self._post(tab.id, name, ("LLMSTATS.INGEST", name, *amount, *call, "ID", tab.id))
        else:
            # An unpriced model is charged the dollars that were held, so a call that used nothing names none.
            free = outcome.usage is not None and not any(outcome.usage[1:]) and tab.policy.reserve is not None
            amount = (0, 0) if free else (0, 0, *used) if used else tab.held
            await self._post(tab.id, budget, ("LLMBUDGET.SETTLE", budget, tab.id, *amount, *call))
        return used

    async def close(self) -> None:
        await self._deliver(insist=True)
        if self._backlog:
            log.error("the client closed with %d records that HotKV could not be sent", len(self._backlog))
            self._backlog.clear()

    async def _reserve(self, tab: Tab, budget: bytes) -> None:
        tab.may_be_held = True
        try:
            fits = await self._wire.ask(budget, ("LLMBUDGET.RESERVE", budget, tab.id, *tab.held), insist=True)
        except Unavailable as error:
            tab.may_be_held = error.in_doubt
            if not tab.policy.fail_open:
                raise Unavailable(
                    f"{error}, so budget {quoted(budget)} cannot be checked and the model was not called: "
                    "try again, or pass fail_open=True to call it regardless"
                ) from None
            self._warnings.warn("calling the model without checking its budget", error)
            return
        except HotKVError as error:
            tab.may_be_held = False
            raise HotKVError(f"budget {quoted(budget)} cannot take this call: {_advice(tab, error)}") from None
        if not fits:
            tab.may_be_held = False
            exceeded = BudgetExceeded(
                f"budget {quoted(budget)} is paused, or has no room for this call's estimate: wait for its next "
                "window, raise its limit, or lower the request's output limit"
            )
            exceeded.budget = budget.decode()
            raise exceeded

    async def _billed_model(self, name: bytes, asked: str, served: str) -> str:
        """An alias or a fallback is billed as the model that answered, if that has a price."""
        if not asked or not served or undated(canonical(served)) == canonical(asked) or served == asked:
            return asked or served
        with suppress(HotKVError):
            price = await self._wire.ask(name, ("LLMSTATS.PRICE", "GET", _model_id(served)))
            return served if fields_of(price)[b"priced"] else asked
        return asked

    async def _post(self, call_id: str, name: bytes, command: Command) -> None:
        try:
            await self._send(name, command, insist=False)
        except BaseException as error:
            self._defer(call_id, name, command)
            if not isinstance(error, Unavailable):
                raise
            self._warnings.warn("calls will be recorded later", error)

    async def _send(self, name: bytes, command: Command, insist: bool) -> None:
        try:
            await self._wire.ask(name, command, insist=insist)
        except Unavailable:
            raise
        except HotKVError as error:
            self._warnings.warn("HotKV refused to record a call", error)

    def _defer(self, call_id: str, name: bytes, command: Command) -> None:
        if len(self._backlog) >= _BACKLOG:
            self._warnings.warn("calls are going unrecorded", f"{_BACKLOG:,} are already waiting for HotKV")
            return
        self._backlog[call_id] = _Posting(name, command, monotonic() + _RETRY_FOR_SECONDS)
        self._wake_courier()

    def _wake_courier(self) -> None:
        home, courier = self._wire.runtime.home(), object()
        if self._backlog and self._couriers.setdefault(home, courier) is courier:
            self._wire.runtime.spawn(self._keep_delivering(home))

    async def _keep_delivering(self, home: Hashable) -> None:
        pause = _FIRST_PAUSE_SECONDS
        try:
            while self._backlog:
                await self._wire.runtime.sleep(pause)
                await self._deliver(insist=False)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            del self._couriers[home]
        self._wake_courier()

    async def _deliver(self, insist: bool) -> None:
        """What fails goes to the back, so that one shard's outage does not hold up the others' records."""
        failures = 0
        for call_id, (name, command, deadline) in self._backlog.copy().items():
            try:
                if monotonic() < deadline:
                    await self._send(name, command, insist and not failures)
                else:
                    self._warnings.warn("calls are going unrecorded", "HotKV has been away for 55 minutes")
                self._backlog.pop(call_id, None)
            except Unavailable:
                if posting := self._backlog.pop(call_id, None):
                    self._backlog[call_id] = posting
                if (failures := failures + 1) == _FAILURES_PER_ROUND:
                    return


def _model_id(model: str) -> bytes:
    return model.encode(errors="replace")[: limits.LABEL_BYTES]


def _advice(tab: Tab, error: HotKVError) -> str:
    if "budget not found" in str(error):
        return f"{error}; create it with LLMBUDGET.SET"
    if "LLMSTATS.PRICE SET" in str(error) and not tab.estimate.model:
        return "it limits dollars, so pass model= for an estimate, or reserve= with the dollars to hold"
    return str(error)

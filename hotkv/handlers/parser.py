"""Builds, once per command, the function that checks a request's arguments and calls its handler.

It is generated as source, as dataclasses do, because a loop over the parameters and a call with
`**options` would cost more than most handlers.
"""

from array import array
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hotkv import limits
from hotkv.errors import HotKVError, InvalidArgumentError, quoted
from hotkv.handlers.replies import Reply
from hotkv.handlers.signature import Parameter, Signature


class Runner(Protocol):
    def __call__(self, session: Any, request: list[bytes], handler: Callable[..., Reply] = ..., /) -> Reply: ...


def arity_error(command: str) -> HotKVError:
    return HotKVError(f"wrong number of arguments for '{command.lower().replace(' ', '|')}' command")


def build_runner(command: str, signature: Signature, handler: Callable[..., Reply]) -> Runner:
    first = len(command.split())
    required = [parameter for parameter in signature.positional if not parameter.optional]
    end = first + len(required)
    scope: dict[str, Any] = {"handler": handler, "arity_error": arity_error, "command": command, "invalid": _invalid}
    scope |= {"read_options": OptionReader(signature).read, "read_vector": _read_vector}

    wrong = [f"count < {first + signature.least}"]
    if signature.most is not None:
        wrong.append(f"count > {first + signature.most}")
    if signature.rest and signature.rest.arg.step > 1:
        wrong.append(f"(count - {end}) % {signature.rest.arg.step}")
    lines = ["count = len(request)", f"if {' or '.join(wrong)}: raise arity_error(command)"]

    values = ["session"]
    for index, parameter in enumerate(signature.positional, first):
        if parameter.optional:
            lines.append(f"if count == {index}: return handler({', '.join(values)})")
        if parameter.arg.convert:
            scope[f"convert_{index}"] = parameter.arg.convert
            lines.append(f"try: value_{index} = convert_{index}(request[{index}])")
            lines.append(f"except ValueError as error: raise invalid({parameter.name!r}, request[{index}], error)")
        values.append(f"value_{index}" if parameter.arg.convert else f"request[{index}]")

    start = str(first + len(signature.positional))
    if signature.rest:
        values.append(f"*request[{start}:]")
    if signature.vector:
        lines.append(f"vector, start = read_vector(request, {start})")
        values.append("vector")
        start = "start"
    if signature.options:
        if all(option.optional for option in signature.options):
            lines.append(f"if count == {start}: return handler({', '.join(values)})")
        lines.append(f"options, given = read_options(request, {start})")
        values += _option_arguments(signature, scope)
    lines.append(f"return handler({', '.join(values)})")

    source = "\n    ".join(["def run(session, request, handler=handler):", *lines])
    exec(compile(source, f"<arguments of {command}>", "exec"), scope)
    runner: Runner = scope["run"]
    return runner


def _option_arguments(signature: Signature, scope: dict[str, Any]) -> list[str]:
    """Source for the handler's keyword arguments, from what `OptionReader.read` returns."""
    place = {option.name: index for index, option in enumerate(signature.options)}
    arguments = {name: f"{name}=options[{index}]" for name, index in place.items()}
    for name, build, members, default in signature.groups:
        scope |= {f"build_{name}": build, f"default_{name}": default}
        parts = ", ".join(arguments.pop(member.name) for member in members)
        mask = sum(1 << place[member.name] for member in members)
        arguments[name] = f"{name}=build_{name}({parts}) if given & {mask} else default_{name}"
    return list(arguments.values())


class OptionReader:
    def __init__(self, signature: Signature) -> None:
        self._defaults = [option.default for option in signature.options]
        self._required = [(1 << at, option) for at, option in enumerate(signature.options) if not option.optional]
        self._by_keyword = {
            option.keyword.encode(): (at, 1 << at, option.arg.convert, _width(option), option.repeated)
            for at, option in enumerate(signature.options)
        }

    def read(self, request: list[bytes], index: int) -> tuple[list[Any], int]:
        """The value of each of the signature's options, and a bit for each that was given."""
        values, given = self._defaults.copy(), 0
        by_keyword, count = self._by_keyword, len(request)
        while index < count:
            word = request[index]
            option = by_keyword.get(word) or by_keyword.get(word[:32].upper())
            if option is None:
                raise self._unknown(word)
            at, bit, convert, width, repeated = option
            index += 1 + width
            if index > count:
                raise InvalidArgumentError(f"{word.decode().upper()} lacks its value")
            value: Any = request[index - 1] if width == 1 else tuple(request[index - width : index]) or True
            if convert is not None:
                try:
                    value = convert(value)
                except ValueError as error:
                    raise _invalid(word.decode().upper(), value, error) from None
            if repeated:
                value = (*values[at], value)
                if len(value) > limits.TAGS:
                    raise InvalidArgumentError(f"{word.decode().upper()} may be given at most {limits.TAGS} times")
            elif given & bit:
                raise InvalidArgumentError(f"{word.decode().upper()} is given twice")
            values[at] = value
            given |= bit
        for bit, required in self._required:
            if not given & bit:
                raise InvalidArgumentError(f"{required.keyword} is required")
        return values, given

    def _unknown(self, word: bytes) -> HotKVError:
        return HotKVError(f"unknown option {quoted(word)}: the options are {b', '.join(self._by_keyword).decode()}")


def _width(option: Parameter) -> int:
    return 0 if option.flag else len(option.arg.values) or 1


def _read_vector(request: list[bytes], start: int) -> tuple[NDArray[np.float32] | None, int]:
    """The vector, if there is one, and where the options begin."""
    if start < len(request) and len(request[start]) == 4 and request[start].upper() == b"FP32":
        if start + 1 == len(request) or len(request[start + 1]) % 4:
            raise InvalidArgumentError("FP32 takes little-endian floats of four bytes each")
        return np.frombuffer(request[start + 1], "<f4"), start + 2
    components = array("f")
    with suppress(ValueError):
        components.extend(map(float, islice(request, start, None)))
    return np.frombuffer(components, np.float32) if components else None, start + len(components)


def _invalid(name: str, text: bytes, expected: ValueError) -> HotKVError:
    return InvalidArgumentError(f"{name} must be {expected}, not {quoted(text)}")

"""A handler's signature, read once into the description that the parser, COMMAND DOCS and the gate share.

After the session, positional parameters are positional arguments. Keyword-only parameters are options, spelt in upper
case: a `bool` is a flag, and a `tuple[..., ...]` may be repeated.
"""

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from hotkv.handlers.arguments import VECTOR, Arg, Options


class Parameter(NamedTuple):
    name: str
    arg: Arg
    optional: bool = False
    repeated: bool = False
    flag: bool = False
    default: Any = None

    @property
    def keyword(self) -> str:
        return self.name.rstrip("_").upper()


class OptionGroup(NamedTuple):
    name: str
    build: Callable[..., Any]
    members: list[Parameter]
    default: Any


@dataclass
class Signature:
    positional: list[Parameter] = field(default_factory=list)
    rest: Parameter | None = None
    vector: Parameter | None = None
    options: list[Parameter] = field(default_factory=list)
    groups: list[OptionGroup] = field(default_factory=list)

    @property
    def least(self) -> int:
        """How many arguments it needs. `*names` needs a group of them, and any other `*arguments` none."""
        names = self.rest.arg.step if self.rest and self.rest.arg.docs_type == "key" else 0
        return sum(not parameter.optional for parameter in self.positional) + names

    @property
    def most(self) -> int | None:
        return None if self.rest or self.vector or self.options else len(self.positional)


def read_signature(function: Callable[..., Any], skip: int = 1) -> Signature:
    signature = Signature()
    for given in list(inspect.signature(function).parameters.values())[skip:]:
        marker, repeated = _marker(given.annotation)
        if isinstance(marker, Options):
            members = read_signature(marker.build, skip=0).options
            signature.options += members
            signature.groups.append(OptionGroup(given.name, marker.build, members, given.default))
            continue
        parameter = Parameter(
            given.name, marker, given.default is not given.empty, repeated, given.annotation is bool, given.default
        )
        if given.kind is given.KEYWORD_ONLY:
            signature.options.append(parameter)
        elif given.kind is given.VAR_POSITIONAL:
            signature.rest = parameter._replace(repeated=True, optional=marker.docs_type != "key")
        elif marker is VECTOR:
            signature.vector = parameter._replace(optional=True)
        else:
            signature.positional.append(parameter)
    return signature


def _marker(annotation: Any) -> tuple[Arg | Options, bool]:
    """What the type is annotated with, and whether it is a tuple of such."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return inner[-1], False
    if origin is tuple:
        return _marker(inner[0])[0], True
    if origin in (typing.Union, types.UnionType):
        return _marker(inner[0])
    return Arg(), False

"""Finds texts that have the same words and say the reverse, which embedders barely notice."""

from collections.abc import Iterable

from hotkv.cache.guard.language import Kind, Sense
from hotkv.cache.guard.reading import Reading

# How far from a word its subject and object are looked for.
REACH = 5

_THINGS = (Kind.CONTENT, Kind.NUMBER, Kind.CODE, Kind.DATE, Kind.UNIT, Kind.PERSON)
_LINKS = (Kind.PREPOSITION, Kind.ROLE)
_PIVOTS = (Kind.CONTENT, Kind.LIGHT, Kind.CODE, Kind.NEGATION, *_LINKS)
_ENDS = (Kind.BREAK, Kind.CONJUNCTION, Kind.CONDITION)
_BY = Sense(Kind.ROLE, "by")


def is_reversed(a: Reading, b: Reading) -> bool:
    return _roles_reversed(a, b) or _two_things_exchanged(a.senses, b.senses) or _turned_round(a.senses, b.senses)


def _roles_reversed(a: Reading, b: Reading) -> bool:
    """Something is the source in one text and the destination in the other, or two things trade prepositions."""
    only_a, only_b = dict(a.roles - b.roles), dict(b.roles - a.roles)
    changes = {(role, only_b[key]) for key, role in only_a.items() if key in only_b}
    return any({old, new} == {"from", "to"} or (new, old) in changes for old, new in changes)


def _two_things_exchanged(a: list[Sense], b: list[Sense]) -> bool:
    """All stays in place but two things, which are not merely listed: "make a viewer an editor"."""
    a, b = ([sense for sense in senses if sense.kind is not Kind.BREAK] for senses in (a, b))
    if len(a) != len(b):
        return False
    moved = [place for place, (x, y) in enumerate(zip(a, b, strict=True)) if x != y]
    if len(moved) != 2:
        return False
    first, second = moved
    if (a[first], a[second]) != (b[second], b[first]) or not (a[first].kind in _THINGS and a[second].kind in _THINGS):
        return False
    between = [sense.kind for sense in a[first + 1 : second]]
    return between != [Kind.CONJUNCTION] if between else a[first].kind is a[second].kind


def _turned_round(a: list[Sense], b: list[Sense]) -> bool:
    """Two things change sides around the word that links them: "x owes y" and "y owes x".

    Moving a phrase as a whole never does that. A passive does, and so there it is keeping sides that reverses.
    """
    places_b = {sense: place for place, sense in enumerate(b) if sense.kind in _PIVOTS}
    shared = [(place, places_b[sense]) for place, sense in enumerate(a) if sense in places_b]
    if _BY not in a and _BY not in b and _in_same_order(a, b):
        return False
    for place_a, place_b in shared:
        left_a, right_a = _phrase_beside(reversed(a[:place_a][-REACH:])), _phrase_beside(a[place_a + 1 :][:REACH])
        if not left_a or not right_a or a.count(a[place_a]) > 1 or b.count(a[place_a]) > 1:
            continue
        left_b, right_b = _phrase_beside(reversed(b[:place_b][-REACH:])), _phrase_beside(b[place_b + 1 :][:REACH])
        link_a, link_b = _link_after(a, place_a), _link_after(b, place_b)
        if {link_a, link_b} == {_BY, None}:
            left_b, right_b = right_b, left_b
            if {"i", "you"} & (left_a | left_b | right_a | right_b):  # "I pay by card" is no passive.
                continue
        elif (link_a is None) != (link_b is None):
            continue
        if (left_a - right_a) & (right_b - left_b) and (right_a - left_a) & (left_b - right_b):
            return True
    return False


def _in_same_order(a: list[Sense], b: list[Sense]) -> bool:
    shared = {sense for sense in a if sense.kind in _THINGS}.intersection(b)
    return [sense for sense in a if sense in shared] == [sense for sense in b if sense in shared]


def _link_after(senses: list[Sense], place: int) -> Sense | None:
    return next((sense for sense in senses[place + 1 : place + 2] if sense.kind in _LINKS), None)


def _phrase_beside(senses: Iterable[Sense]) -> set[str]:
    """The nearest run of things, within the clause."""
    keys: set[str] = set()
    for kind, key in senses:
        if kind in _THINGS:
            keys.add(key)
        elif keys or kind in _ENDS:
            break
    return keys

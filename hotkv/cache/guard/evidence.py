"""Measures of two texts that break no rule, yet do not have all the same terms."""

from math import log, log1p
from typing import NamedTuple

from rapidfuzz.distance import Indel

from hotkv.cache.guard.comparison import Side
from hotkv.cache.guard.language import Kind, Language


class Measures(NamedTuple):
    """Each is the same whichever text comes first. "Left" terms are those that the other text lacks."""

    shared_weight: float
    shorter_length: float
    longer_length: float
    likeness: float
    """Of the two word sequences. The more alike they are, the likelier that what differs was changed on purpose."""
    likeness_of_rest: float
    most_left: float
    least_left: float
    heaviest_left: float
    lighter_heaviest_left: float
    share_left: float
    word_changed: float
    word_added: float
    specific_left: float
    condition_left: float
    phrase_left: float
    one_complains: float
    both_complain: float


class Evidence(NamedTuple):
    measures: Measures
    is_english: bool


def gather(a: Side, b: Side, language: Language) -> Evidence:
    left = a.unmatched + b.unmatched
    heavy = [term for term in left if term.kind is not Kind.LIGHT]
    heavy_sides = sum(any(term.kind is not Kind.LIGHT for term in side.unmatched) for side in (a, b))
    weights = [[term.weight for term in side.unmatched] for side in (a, b)]
    least, most = sorted(map(sum, weights))
    lighter_heaviest, heaviest = sorted([max(side, default=0.0) for side in weights])
    shared = sum(
        [min(term.weight, b.text.terms[key].weight) for key, term in a.text.terms.items() if key in b.text.terms]
    )
    shorter, longer = sorted((len(a.text.words), len(b.text.words)))
    left_words = {term.word for term in left}
    rest = [[word for word in side.text.words if word not in left_words] for side in (a, b)]
    likeness = Indel.normalized_similarity(a.text.words, b.text.words)
    likeness_of_rest = Indel.normalized_similarity(*rest)
    complaints = a.text.complains + b.text.complains
    measures = Measures(
        shared_weight=log1p(shared),
        shorter_length=log1p(shorter),
        longer_length=log1p(longer),
        likeness=likeness,
        likeness_of_rest=likeness_of_rest,
        most_left=log1p(most),
        least_left=log1p(least),
        heaviest_left=heaviest,
        lighter_heaviest_left=lighter_heaviest,
        share_left=most / (most + shared),
        word_changed=(heavy_sides == 2) * likeness_of_rest**2,
        word_added=(heavy_sides == 1) * likeness_of_rest**2,
        specific_left=any(term.is_name or term.kind is not Kind.CONTENT for term in heavy),
        condition_left=max([term.weight for term in heavy if term.in_condition], default=0.0),
        phrase_left=max([term.weight for term in heavy if term.after_preposition], default=0.0),
        one_complains=complaints == 1,
        both_complain=complaints == 2,
    )
    return Evidence(measures, language.code == "en")


def closeness(similarity: float) -> float:
    """Stretches the top of the scale, where a hundredth matters most."""
    return -log(1.02 - min(similarity, 1.0))

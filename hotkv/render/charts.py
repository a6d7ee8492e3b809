"""Line and bar charts, laid out here and drawn as SVG by a template, so that a page needs no script."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from hotkv.render.numbers import compact

Format = Callable[[float], str]

WIDE, HALF = 1040, 500
"""Widths that draw text at its natural size in a full and a half block of a page."""

_HEIGHT = 280
_CHARACTER_WIDTH = 7.2
_MOST_DOTS = 40
_COLOURS = 6


class Line(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    notes: Sequence[str] = ()
    """Text to write beside each point."""
    colour: int | None = None
    """Blue, green, orange, violet, pink or grey, from 0. By default, the line's place in the list."""


class Bars(NamedTuple):
    name: str
    values: Sequence[float]


class Axis(NamedTuple):
    title: str = ""
    format: Format = compact
    from_zero: bool = True


class Mark(NamedTuple):
    """A dot or a bar, in pixels."""

    colour: int
    x: float
    y: float
    tooltip: str
    width: float = 0
    height: float = 0
    note: str = ""


class Frame(NamedTuple):
    """The plotting area, in pixels."""

    left: float
    top: float
    right: float
    bottom: float


class Chart(NamedTuple):
    width: int
    height: int
    frame: Frame
    legend: Sequence[tuple[int, float, str]]
    x_title: str
    y_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    paths: Sequence[tuple[int, str]] = ()
    dots: Sequence[Mark] = ()
    bars: Sequence[Mark] = ()


class _Scale(NamedTuple):
    ticks: Sequence[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)

    def labelled(self, axis: Axis) -> list[tuple[float, str]]:
        return [(self.at(tick), axis.format(tick)) for tick in self.ticks]


def line_chart(lines: Sequence[Line], x: Axis, y: Axis, width: int = WIDE, height: int = _HEIGHT) -> Chart:
    points = [point for line in lines for point in line.points]
    keys = [(index % _COLOURS if line.colour is None else line.colour, line.name) for index, line in enumerate(lines)]
    chart, up = _empty_chart(keys, [point[1] for point in points], x, y, width, height)
    across = _Scale(_ticks([point[0] for point in points], x, width // 90), chart.frame.left, chart.frame.right)
    paths, dots = [], []
    for (colour, _), line in zip(keys, lines, strict=True):
        paths.append((colour, " ".join(f"{across.at(px)},{up.at(py)}" for px, py in line.points)))
        if len(line.points) <= _MOST_DOTS:
            for (px, py), note in zip(line.points, line.notes or [""] * len(line.points), strict=True):
                tooltip = f"{line.name}: {y.format(py)} at {x.format(px)}"
                dots.append(Mark(colour, across.at(px), up.at(py), tooltip, note=note))
    return chart._replace(x_ticks=across.labelled(x), paths=paths, dots=dots)


def bar_chart(
    labels: Sequence[str], series: Sequence[Bars], y: Axis, width: int = WIDE, height: int = _HEIGHT
) -> Chart:
    """One column for each label, with the series stacked in it. Negative values stack downwards."""
    columns = [[bars.values[index] for bars in series] for index in range(len(labels))]
    extremes = [sum(side(value, 0) for value in column) for column in columns for side in (min, max)]
    keys = [(index % _COLOURS, bars.name) for index, bars in enumerate(series)]
    chart, up = _empty_chart(keys, extremes, Axis(), y, width, height)
    slot = (chart.frame.right - chart.frame.left) / max(len(labels), 1)
    thickness = round(min(0.72 * slot, 72), 1)
    centres = [round(chart.frame.left + (index + 0.5) * slot, 1) for index in range(len(labels))]
    marks = []
    for label, centre, column in zip(labels, centres, columns, strict=True):
        for index, value in enumerate(column):
            if value:
                base = sum(below for below in column[:index] if (below > 0) == (value > 0))
                top, bottom = sorted((up.at(base), up.at(base + value)))
                tooltip = f"{label}, {series[index].name}: {y.format(value)}"
                left = round(centre - thickness / 2, 1)
                marks.append(Mark(keys[index][0], left, top, tooltip, thickness, round(bottom - top, 1)))
    every = math.ceil((max(map(len, labels), default=0) + 2) * _CHARACTER_WIDTH / slot)
    return chart._replace(x_ticks=list(zip(centres, labels, strict=True))[::every], bars=marks)


def _empty_chart(
    keys: Sequence[tuple[int, str]], values: Sequence[float], x: Axis, y: Axis, width: int, height: int
) -> tuple[Chart, _Scale]:
    ticks = _ticks(values, y, height // 56)
    left = round(max(len(y.format(tick)) for tick in ticks) * _CHARACTER_WIDTH + (34 if y.title else 16))
    frame = Frame(left, 34, width - 22, height - (44 if x.title else 26))
    starts = accumulate((len(name) * _CHARACTER_WIDTH + 28 for _, name in keys), initial=frame.left)
    legend = [(colour, round(start), name) for (colour, name), start in zip(keys, starts, strict=False)]
    up = _Scale(ticks, frame.bottom, frame.top)
    return Chart(width, height, frame, legend, x.title, y.title, (), up.labelled(y)), up


def _ticks(values: Sequence[float], axis: Axis, most_steps: int) -> list[float]:
    """Round numbers, 1, 2 or 5 times a power of ten apart, that enclose the values."""
    spanned = [*values, 0] if axis.from_zero or not values else values
    low, high = min(spanned), max(spanned)
    rough = (high - low or abs(high) or 1) / max(most_steps, 1)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    start = math.floor(low / step + 1e-9)
    return [index * step for index in range(start, max(math.ceil(high / step - 1e-9), start + 1) + 1)]

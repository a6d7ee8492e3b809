from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from hotkv.render.blocks import Column, Figure, Figures, Marked, Meter, Note, Page, Plot, Section, Table
from hotkv.render.charts import Axis, Bars, Line, bar_chart, line_chart
from hotkv.render.html import render_page, render_svg
from hotkv.render.terminal import print_page

HOSTILE = '"><script>alert(1)</script>[bold red]\x1b[2J\ud800'
SHOWN = r'"><script>alert(1)</script>[bold red]\x1b[2J\ud800'


def page_of(text):
    blocks = [
        Figures([Figure(text, text, text)]),
        Note(text, text),
        Table(text, [Column(text)], [[text], [Meter(0.5, text)], [Marked(text, text, text)]], text),
        Plot(text, line_chart([Line(text, [(0, 1)], [text])], Axis(text), Axis(text)), text),
        Plot(text, bar_chart([text], [Bars(text, [1])], Axis(text))),
    ]
    return Page(text, text, [Section(text, blocks)], text)


def tags_of(html):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [name for name, _ in attributes]))
    parser.feed(html.encode().decode())
    return tags


def test_text_adds_no_tag_or_attribute_to_a_page():
    assert tags_of(render_page(page_of(HOSTILE))) == tags_of(render_page(page_of("harmless")))


def test_text_is_neither_markup_nor_a_control_code_in_a_terminal():
    console = Console(width=400)
    with console.capture() as captured:
        print_page(page_of(HOSTILE), console)
    assert captured.get().count(SHOWN) == 17


def test_a_chart_is_a_well_formed_file_of_its_own():
    svg = ElementTree.fromstring(render_svg(bar_chart([HOSTILE], [Bars("a", [3])], Axis()), HOSTILE))
    assert svg.get("aria-label") == SHOWN


def test_bars_stack_in_proportion_and_negative_ones_hang_below():
    first, second, negative = bar_chart(["x"], [Bars("a", [10]), Bars("b", [30]), Bars("c", [-10])], Axis()).bars
    assert second.height == pytest.approx(3 * first.height, abs=0.3)
    assert second.y + second.height == pytest.approx(first.y, abs=0.1)
    assert negative.y == pytest.approx(first.y + first.height, abs=0.1)


@pytest.mark.parametrize("values", [[], [0], [5, 5], [-3, 7], [0.81, 0.95], [1e-9, 3e-9], [10**20, 0]])
@pytest.mark.parametrize("from_zero", [True, False])
def test_every_point_falls_inside_the_frame(values, from_zero):
    axis = Axis(from_zero=from_zero)
    chart = line_chart([Line("a", [(value, value) for value in values])], axis, axis)
    left, top, right, bottom = chart.frame
    assert len(chart.dots) == len(values)
    assert all(left <= dot.x <= right and top <= dot.y <= bottom for dot in chart.dots)

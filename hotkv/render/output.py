"""The three ways in which a command gives its report."""

import io
import json
import sys
from pathlib import Path

from rich.console import Console

from hotkv.errors import HotKVError
from hotkv.render.blocks import Page
from hotkv.render.html import render_page
from hotkv.render.terminal import print_page


def check_html_path(html: Path | None, source: Path) -> None:
    """Called before the work, so that a long run is not wasted."""
    if html is None:
        return
    if html.is_dir() or not html.parent.is_dir():
        raise HotKVError(f"cannot write {html}: give --html a file in a folder that exists")
    if html.exists() and source.exists() and html.samefile(source):
        raise HotKVError("--html names the log itself, which it would overwrite: give it another file")


def give_report(page: Page, data: object, as_json: bool, html: Path | None) -> None:
    """The file comes first, since a reader such as `head` may close standard output early."""
    if html is not None:
        try:
            html.write_text(render_page(page), encoding="utf-8")
        except OSError as error:
            raise HotKVError(f"cannot write {html}: {error.strerror}") from None
    if as_json:
        print(json.dumps(data, indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    print_page(page, Console())
    if html is not None:
        print(f"\nThe report with charts is in {html}")

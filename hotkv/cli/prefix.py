"""`hotkv prefix`."""

from pathlib import Path
from typing import Annotated

import typer


def prefix(
    log: Annotated[Path, typer.Argument(help="JSON Lines of request bodies, or - for standard input.")],
    model: Annotated[str | None, typer.Option(help="The model of requests that name none.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON for scripts.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained report.")] = None,
) -> None:
    """Find what breaks the provider's prompt cache, and what mending it would save."""
    from hotkv.analysis.logs import lines_of, log_name
    from hotkv.analysis.prefix import report
    from hotkv.analysis.prefix.advice import advise
    from hotkv.analysis.prefix.pieces import read_log
    from hotkv.clock import Clock
    from hotkv.render.output import check_html_path, give_report
    from hotkv.render.progress import tracked

    check_html_path(html, log)
    requests = read_log(tracked(lines_of(log), "Reading"), model)
    advice = advise(requests, Clock().wall_ms(), tracked)
    page = report.as_page(advice, requests.has_times, log_name(log))
    give_report(page, report.as_json(advice, requests.has_times), as_json, html)

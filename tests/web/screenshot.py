"""Redraws docs/images/dashboard.png from the real page and made-up traffic: `python -m tests.web.screenshot`."""

import random
from datetime import UTC, datetime
from pathlib import Path

from hotkv.testing import EmbeddedServer
from tests.web.site import chromium

IMAGE = Path(__file__).parents[2] / "docs/images/dashboard.png"

# Name, model, monthly limit, requests a day, input, output and cache-read tokens, exact and semantic hit rates.
ROUTES = (
    ("support-chat", "claude-sonnet-4-5", 620, 2600, 2400, 700, 3000, 0.24, 0.33),
    ("code-review", "claude-opus-4-5", 1000, 260, 9000, 2200, 6000, 0.09, 0),
    ("docs-search", "gpt-5", 500, 1300, 3800, 600, 1500, 0.31, 0.22),
    ("ticket-triage", "gemini-2.5-flash", 200, 1500, 2600, 300, 0, 0.46, 0),
)


def feed(server):
    rng, pipeline = random.Random(1), server.client().pipeline(transaction=False)
    send = pipeline.execute_command
    for day in range(30):
        load = (0.7 + day / 60) * rng.uniform(0.9, 1.1) * (0.55 if day % 7 in (0, 6) else 1)
        for name, model, limit, requests, input_, output, read, exact, semantic in ROUTES:
            usage = "MODEL", model, "INPUT", input_, "OUTPUT", output, "CACHEREAD", read
            if not day:
                send("LLMBUDGET.SET", name, 0, limit, "MONTH")
                send("PCACHE.CREATE", name)
                send("PCACHE.SET", name, "known", "answer", *usage)
            if semantic and not day:
                send("SCACHE.CREATE", name, 2)
                send("SCACHE.SET", name, "known", "answer", 1, 0, *usage)
            for request in range(round(requests * load)):
                draw = rng.random() / min(1, 0.6 + day / 20)
                send("PCACHE.GET", name, "known" if draw < exact else "new")
                if semantic and draw >= exact:
                    send("SCACHE.GET", name, *((1, 0) if draw < exact + semantic else (0, 1)))
                if draw >= exact + semantic:
                    send("LLMBUDGET.SETTLE", name, f"{day}-{request}", 0, 0, *usage, "ROUTE", name)
        pipeline.execute()
        server.advance(0)
        server.advance(86_400 if day < 29 else 0)


def month_of_traffic():
    return EmbeddedServer(now=datetime(2026, 3, 1, 17, 20, tzinfo=UTC), http_port=0)


def main():
    with month_of_traffic() as server, chromium() as browser:
        feed(server)
        page = browser.new_page(viewport={"width": 1130, "height": 800}, device_scale_factor=1.5)
        page.goto(f"http://127.0.0.1:{server.http_port}/")
        page.screenshot(path=IMAGE, full_page=True)


if __name__ == "__main__":
    main()

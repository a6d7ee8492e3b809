from decimal import Decimal

import pytest

from hotkv import limits
from tests.web.site import HOSTILE, NOW, chromium, use


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def visit(page, server, query=""):
    page.goto(f"http://127.0.0.1:{server.http_port}/{query}")


def figures(page):
    texts = [text.splitlines() for text in page.locator(".figure").all_inner_texts()]
    return {label: (value, detail) for label, value, detail in texts}


def rows(page, title):
    card = page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
    return card.locator("tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText.trim()))")


def money(usd):
    return f"${Decimal(usd):,.2f}"


def test_figures_equal_the_commands_replies(page, hotkv_server, kv):
    use(kv, "acme")
    use(kv, "globex", calls=8, model="bigger")
    kv("LLMSTATS.INGEST acme MODEL mystery INPUT 5")
    kv("LLMBUDGET.CONSUME globex 0 5")
    visit(page, hotkv_server)
    (total,) = kv("LLMSTATS.REPORT")
    assert figures(page) == {
        "Spent": (money(total["spent_usd"]), f"{total['requests']} model calls"),
        "Saved": ("$17.80", "61.8% of $28.80"),
        "Exact cache": (money(total["saved_exact_usd"]), f"saved by {total['exact_hits']} hits"),
        "Semantic cache": (money(total["saved_semantic_usd"]), f"saved by {total['semantic_hits']} hits"),
        "Provider cache": (money(total["saved_provider_usd"]), "saved, net of writes"),
    }
    for by in "model", "route":
        lines = sorted(kv("LLMSTATS.REPORT BY", by), key=lambda line: -Decimal(line["spent_usd"]))
        expected = [[line[by], str(line["requests"]), money(line["spent_usd"])] for line in lines[:2]]
        assert [row[:3] for row in rows(page, f"Dearest {by}s")[:2]] == expected
    assert rows(page, "Unpriced models") == [["mystery", "1"]]
    assert page.get_by_text("1 call had no price.").is_visible()
    status = kv("LLMBUDGET.STATUS globex")
    used = f"{money(status['cost_used_usd'])} of {money(status['cost_limit_usd'])}"
    assert rows(page, "Budgets")[0] == ["globex", "88%", used, "1", "in 21 d 11 h (1 Apr, 00:00)"]
    for layer, stats in ("exact", kv("PCACHE.STATS acme")), ("semantic", kv("SCACHE.STATS acme")):
        counts = f"{float(stats['hit_rate']):.1%}", str(stats["hits"]), str(stats["misses"])
        assert ["acme", layer, *counts, money(stats["usage_saved_cost_usd"])] in rows(page, "Hit rates")


def test_each_period_sums_its_own_span_into_the_right_bars(page, hotkv_server, kv):
    kv("LLMSTATS.PRICE SET m INPUT 1 OUTPUT 1")
    for usd, hours_ago in (1, 23), (2, 24), (4, 7 * 24), (8, 100 * 24), (16, 400 * 24):
        kv("LLMSTATS.INGEST b MODEL m INPUT", usd * 10**6, "AT", int(NOW.timestamp()) - hours_ago * 3600)
    visit(page, hotkv_server)
    for period, spent, bars in (
        ("24 hours", "$1.00", ["13:00, Spent: $1"]),
        ("7 days", "$3.00", ["9 Mar, Spent: $3"]),
        ("30 days", "$7.00", ["3 Mar, Spent: $4", "9 Mar, Spent: $3"]),
        ("12 months", "$15.00", ["Nov 2025, Spent: $8", "Mar 2026, Spent: $7"]),
    ):
        with page.expect_navigation():
            page.get_by_role("link", name=period).click()
        assert page.locator("[aria-current]").inner_text() == period
        assert figures(page)["Spent"][0] == spent
        assert page.locator(".chart title").all_text_contents() == bars


def test_hostile_names_stay_text_and_nothing_else_is_loaded(page, hotkv_server, kv):
    for name in HOSTILE:
        use(kv, name)
        kv("LLMSTATS.INGEST b MODEL", name, "INPUT", 1)
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    visit(page, hotkv_server)
    for title in "Budgets", "Hit rates", "Dearest routes", "Dearest models", "Unpriced models":
        assert {row[0] for row in rows(page, title)} >= {name.replace("\n", r"\n") for name in HOSTILE}
    assert page.locator("script, img").count() == 0
    assert (page.evaluate("window.ran"), requested, complaints) == (None, [page.url], [])


def test_budgets_of_every_kind_say_how_they_stand(page, hotkv_server, kv):
    for line in (
        "SET rolling 1000 0 3600 ROLLING",
        "CONSUME rolling 999 0",
        "SET open 0 0 0",
        "CHILDREN open 0 2 0",
        "CONSUME open:ann 0 1.5",
        "SET stopped 10 1 0",
        "PAUSE stopped",
    ):
        kv(f"LLMBUDGET.{line}")
    visit(page, hotkv_server)
    assert rows(page, "Budgets") == [
        ["rolling", "99%", "999 of 1,000 tokens", "0", "rolling 1 h"],
        ["open", "no limit", "$1.50", "0", "never"],
        ["stopped", "paused", "$0.00 of $1.00, 0 of 10 tokens", "0", "never"],
    ]
    assert rows(page, "Child budgets") == [["open:ann", "75%", "$1.50 of $2.00", "0", "never"]]


def test_more_names_than_a_report_holds_leave_the_leaders_and_a_full_total(page, hotkv_server, kv, monkeypatch):
    monkeypatch.setattr(limits, "REPORT_GROUPS", 30)
    for usd in range(1, 41):
        kv("LLMBUDGET.SET", f"n{usd}", 0, 100, 0)
        kv("LLMBUDGET.SETTLE", f"n{usd}", "id", 0, usd, "ROUTE", f"n{usd}")
    visit(page, hotkv_server)
    assert figures(page)["Spent"][0] == "$820.00"
    assert [row[0] for row in rows(page, "Dearest routes")] == [f"n{usd}" for usd in range(40, 30, -1)]
    assert [row[0] for row in rows(page, "Budgets")] == [f"n{usd}" for usd in range(40, 20, -1)]
    assert page.get_by_text("The 20 fullest of 40.").is_visible()


def test_an_empty_server_says_what_to_do(page, hotkv_server):
    visit(page, hotkv_server)
    assert figures(page)["Spent"] == ("$0.00", "0 model calls")
    assert page.get_by_text("Nothing was recorded in the last 30 days.").is_visible()


def test_a_phone_needs_no_sideways_scrolling_of_the_page(page, hotkv_server, kv):
    use(kv, "n" * 500)
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, hotkv_server)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_page_under_a_rebound_name_is_refused(page, hotkv_server, kv):
    use(kv, "acme")
    assert page.goto(f"http://rebound.test:{hotkv_server.http_port}/").status == 403
    assert "acme" not in page.content()

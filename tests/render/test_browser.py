"""The report in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from made_up import HOSTILE, case, farm, kernel, write

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

pytestmark = [
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on PATH"),
    pytest.mark.xdist_group("browser"),
]


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def report(browser, tmp_path):
    """Opens one offline. A test fails if the page logs, throws, opens a dialog or asks for anything."""
    trouble, path = [], tmp_path / "report.html"

    def load(rows, name="made up", **options):
        farm("report", write(tmp_path / "a.parquet", rows, name), "-o", path)
        page = browser.new_context(offline=True, **options).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.goto(path.as_uri())
        return page

    yield load
    for context in browser.contexts:
        context.close()
    assert trouble == []


def sweep(length):
    return [
        case(name, "oom" if (name, k) == ("b", 7) else us, params={"k": k}, gbps=1e3 / us)
        for k in range(1, length + 1)
        for name, us in (("a", 20.0 * k), ("b", 5000.0 / k))
    ]


def test_a_table_sorts_pages_and_filters_all_its_lines(report):
    view = report(sweep(120)).locator(".view:visible")
    labels = view.locator("tbody td:first-child")
    view.get_by_role("button", name="b", exact=True).click()
    expect(labels.first).to_have_text("120")
    view.get_by_role("button", name="b ▲").click()
    expect(labels).to_have_text([str(k) for k in range(1, 27) if k != 7])
    for _ in range(4):
        view.get_by_role("button", name="Next").click()
    expect(view.locator("output")).to_have_text("101–120 of 120")
    expect(labels.last).to_have_text("7")  # a failure is last in either order
    view.get_by_role("searchbox").fill("11")
    expect(labels).to_have_text(["11"])
    view.get_by_role("searchbox").fill("oom")
    expect(labels).to_have_text(["7"])


def test_tabs_tips_and_the_legend(report):
    page = report(sweep(8))
    page.get_by_role("tab", name="GB/s").click()
    view = page.locator(".view:visible")
    expect(view.locator(".best").first).to_have_text("50.0")
    view.locator(".tip").nth(6).hover()
    expect(page.locator("#tip")).to_have_text("k = 7 a: 7.14 b: oom")
    view.locator(".key").first.hover()
    assert {mark.get_attribute("data-rival") for mark in view.locator(".faded").all()} == {"1"}


def test_it_reads_on_a_phone_and_without_scripts(report):
    page = report(sweep(40), java_script_enabled=False, viewport={"width": 390, "height": 800})
    expect(page.locator(".view:visible svg")).to_be_visible()
    expect(page.locator(".view:visible tbody tr")).to_have_count(25)
    expect(page.locator("#failures")).to_contain_text("norm b fwd k=7")
    expect(page.locator("#hardware")).to_contain_text("580.65")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_users_text_stays_text(report):
    rows = []
    for n, text in enumerate(HOSTILE * 5):
        shared = {"params": {"s": text, "<b>": n}, "benchmark": HOSTILE[0], "gpu_name": HOSTILE[5], "host": text}
        rows += [
            case(text, variant=text, warnings=[text], kernels=[kernel(text)], gbps=1.0, tflops=1.0, **shared),
            case("slow", 20.0, **shared),
            case("x", "error", detail=f"{text}\n</pre>{text}", **shared),
        ]
    page = report(rows, HOSTILE[0], bypass_csp=True)  # escaping alone has to be enough
    for sheet in page.locator(".sheet:visible").all():
        sheet.get_by_role("button", name="Next").click()
        expect(sheet.locator("output")).to_have_text("26–40 of 40")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.title() == f"{HOSTILE[0]} · farm report"
    for place in ("#summary", ".view:visible table", ".view:visible svg >> nth=0", "#failures", "#notes", "#hardware"):
        expect(page.locator(place)).to_contain_text(HOSTILE[0])

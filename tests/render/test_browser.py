"""The report in a real browser."""

import itertools
import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from made_up import HOSTILE, candidate, case, farm, kernel, write
from nightly_rows import nightly

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
NO_ADDRESS_BAR = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"  # a CPU second for each window

pytestmark = [
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on PATH"),
    pytest.mark.xdist_group("browser"),
]


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[NO_ADDRESS_BAR])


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


def labels_of(sheet):
    return sheet.locator("tbody th")


def test_a_table_sorts_pages_and_keeps_its_choices(report, tmp_path):
    page = report(sweep(120))
    sheet = page.locator(".benchmark .sheet")
    labels, search = labels_of(sheet), sheet.get_by_role("searchbox")
    sheet.get_by_role("button", name="b", exact=True).click()
    expect(labels.first).to_have_text("k=120")
    sheet.get_by_role("button", name="b ▲").click()
    expect(labels).to_have_text([f"k={k}" for k in range(1, 27) if k != 7])
    for _ in range(4):
        sheet.get_by_role("button", name="Next").press("Enter")
    expect(sheet.locator("output")).to_have_text("101–120 of 120")
    expect(labels.last).to_have_text("k=7")  # a failure is last in either order

    search.fill("k<=3")
    page.get_by_role("tab", name="Time").press("ArrowRight")
    for _ in ("in another metric", "after Back"):
        expect(labels).to_have_text(["k=3", "k=2", "k=1"])  # b's highest rate first
        expect(sheet.locator(".best").first).to_have_text("16.727.78×")
        expect(search).to_have_value("k<=3")
        page.goto("about:blank")
        page.go_back()

    farm("report", tmp_path / "a.parquet", "--metric", "time", "-o", tmp_path / "report.html")
    page.reload()  # the metric that was chosen is gone
    expect(labels).to_have_text(["k=1", "k=2", "k=3"])


def test_a_mean_has_no_ratio_while_the_best_rival_has_no_mean(report):
    times = {"a": lambda k: 10.0, "near": lambda k: "oom" if k > 4 else 11.0, "far": lambda k: 30.0}
    page = report([case(name, us(k), params={"k": k}) for k in range(8) for name, us in times.items()])
    means = page.locator("tfoot td")
    expect(means).to_have_text(["10.0", "", "30.0"])
    for query, texts in {
        "k<4": ["10.01.10×", "11.00.91×", "30.00.33×"],
        "k>2": ["10.0", "", "30.0"],
        "k>4": ["10.03.00×", "", "30.00.33×"],
    }.items():
        page.get_by_role("searchbox").fill(query)
        expect(means).to_have_text(texts)


def tuned():
    rows = []
    for m, dtype in itertools.product((256, 4096, 40960), ("float16", "bfloat16")):
        shared = {"params": {"dtype": dtype, "m": m, "spec": "mk,kn->mn"}, "noise": 0}
        rows += [
            case("torch", m / 8 + len(dtype), **shared),
            case("copy", m / 64, checked=False, **shared),
            candidate(m / 32, {"BM": 64}, default_us=m / 4, **shared),
            candidate(m / 16, {"BM": 256}, finalist=True, default_us=m / 4, **shared),
            candidate(m / 10, {"BM": 128}, finalist=True, default_us=m / 4, **shared),
        ]
    return rows


def test_a_tuning_run_its_filter_and_its_means(report, tmp_path):
    page = report(tuned())
    winner = page.locator("#tuning tbody tr").first.locator("td")
    expect(winner).to_have_text(["4.00×", "16.0", "64.0", "BM=256"])
    expect(page.locator("#tuning pre")).to_contain_text('triton.Config({"BM": 256})')

    sheet = page.locator(".benchmark .sheet")
    expect(sheet.locator("tbody tr").first.locator("td b")).to_have_text(["0.41×", "4.00×", ""])
    expect(sheet.locator("tbody .best b").first).to_have_text("2.44×")  # over torch, not its own second config
    search = sheet.get_by_role("searchbox")
    for query, lines in {
        "m=4096": 8,
        "BM=256": 6,
        "m=256": 8,
        "m = 4,096 bm=64": 2,
        "float16": 12,
        "256 < m ≤ 40960, dtype = float16 or int8": 8,
        "m=256,4096 spec=mk,kn->mn": 16,
        "m!=256 4096": 8,
        "BM=128,256": 12,
        "m=256 or m>4,096": 16,
        "bm = 128, 256 or 64, m=40,960": 6,
        "m=256, 4096": 16,
        "bfl": 12,
    }.items():
        search.fill(query)
        expect(sheet.locator("output")).to_have_text(f"1–{lines} of {lines}")
    search.fill("n=256")
    expect(sheet.locator("output")).to_have_text("Nothing matches")

    search.fill("m>256")
    shown = farm("show", tmp_path / "a.parquet", "--where", "m>256", env={"COLUMNS": "200"}).stdout
    torch, copy, triton = re.findall(r"[\d,.]+", re.search(r"geomean  .*", shown)[0])
    expect(sheet.locator("tfoot td")).to_have_text([f"{torch}0.50×", f"{copy}4.00×", f"{triton}2.02×"])
    expect(sheet.locator("tfoot .best")).to_contain_text(triton)


def test_plots_are_drawn_in_view_and_give_values_to_a_mouse_and_the_keyboard(report):
    page = report(sweep(100) + [row | {"benchmark": "far"} for row in sweep(3)], color_scheme="dark")
    chart, far, tip = page.locator(".chart").first, page.locator("#section-2 .chart").first, page.locator("#tip")
    expect(chart.locator("svg")).to_be_visible()
    expect(far.locator("svg")).to_have_count(0)
    chart.scroll_into_view_if_needed()
    cross = chart.locator(".rival-1 .mark-symbol path").bounding_box()
    page.mouse.move(cross["x"] + cross["width"] / 2, cross["y"] + 60)
    expect(tip.locator("div")).to_have_text(["k = 7", "a: 140.0 µs", "b: oom"])
    chart.press("End")
    chart.press("ArrowLeft")
    expect(tip.locator("div")).to_have_text(["k = 99", "b: 50.5 µs", "a: 1,980 µs"])
    chart.press("Escape")
    expect(tip).to_be_hidden()
    page.locator(".key").first.hover()
    expect(chart.locator(".rival-1").first).to_have_css("opacity", "0.12")
    expect(chart.locator(".rival-0").first).to_have_css("opacity", "1")
    expect(chart.locator("text").first).to_have_css("fill", "rgb(228, 232, 240)")
    expect(page.locator("#summary")).to_have_css("background-color", "rgb(23, 28, 38)")
    far.scroll_into_view_if_needed()
    expect(far.locator("svg")).to_be_visible()


def test_on_a_phone_a_finger_reads_values_and_follows_a_failure_to_its_cause(report):
    rows = [
        case(name, us, params={"k": k}, detail=f"off by {k}\nat [0]" if us == "wrong" else None, warnings=["Hot."])
        for k in range(20)
        for name, us in {"a": 5.0, "b": "wrong", "c": "wrong", "d": 6.0, "e": 7.0, "f": 8.0}.items()
    ]
    page = report(rows, viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    chart, sheet = page.locator(".chart").first, page.locator(".benchmark .sheet")
    chart.locator("svg").tap()
    expect(page.locator("#tip")).to_contain_text("a: 5.00 µs")
    sheet.get_by_role("button", name="!").last.tap()  # which scrolls to the last column
    expect(page.locator("#tip")).to_have_text("Hot.")
    assert sheet.locator(".scroll").evaluate("box => box.scrollLeft") > 0
    expect(labels_of(sheet).last).to_be_in_viewport(ratio=1)
    sheet.get_by_role("link", name="wrong").last.tap()  # on the failures' second page
    expect(page.locator(".sought")).to_contain_text("norm c fwd k=19")
    expect(page.locator(".sought pre")).to_be_in_viewport(ratio=1)
    assert page.locator(".sought .cause").bounding_box()["width"] > 340
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_reads_without_scripts(report):
    page = report(sweep(40), java_script_enabled=False)
    expect(page.locator(".benchmark tbody tr")).to_have_count(25)
    expect(page.locator("#failures")).to_contain_text("norm b fwd k=7")
    expect(page.locator("#hardware")).to_contain_text("580.65")


def test_many_runs_open_on_the_trends(report):
    page = report(nightly(8, lambda night, k: 12.0 if night >= 5 and k == 55 else 10.0, cases=60))
    expect(page.locator("#trends svg")).to_be_in_viewport()
    expect(page.locator("#trends svg")).to_contain_text("5555555")
    expect(page.locator("#changes")).to_contain_text("#1: 1 case slower on NVIDIA H200, 1.20×")
    page.get_by_role("link", name="List the case").click()
    cases, tip = page.locator("#trend-table"), page.locator("#tip div")
    expect(cases.locator("tbody td")).to_have_text(["norm a fwd k=55", "12.0", "#1 slower 1.20×"])
    for k, lines in ((55, ["12.0 µs", "#1 slower 1.20×"]), (59, ["10.0 µs"])):
        cases.get_by_role("searchbox").fill(f"k={k}")
        cases.get_by_role("button", name=f"k={k}").press("Enter")
        for key in ("End", "ArrowLeft", "ArrowLeft"):
            cases.locator(".chart:has(svg)").press(key)
        expect(tip).to_have_text(["2026-09-26 14:13 a.parquet", "5" * 12, *lines])


def test_users_text_stays_text(report):
    rows = []
    for run, (n, text) in itertools.product("xyz", enumerate([*HOSTILE, "constructor", "__proto__"])):
        shared = {"benchmark": HOSTILE[0], "gpu_name": HOSTILE[5], "host": text, "run_id": run, "git_commit": text}
        shared["params"] = {"s": text, "<b>": n}
        rows += [
            case(text, variant=text, warnings=[text], kernels=[kernel(text)], **shared),
            case("t", 20.0, config=json.dumps({text: text}), **shared),
            case("x", "error", detail=f"{text}\n</pre>{text}", **shared),
        ]
    page = report(rows, HOSTILE[0], bypass_csp=True)  # escaping alone has to be enough
    for sheet in page.locator("#trend-table, #winners-1, #section-1-table, #failure-table").all():
        sheet.get_by_role("searchbox").fill("alert")
        expect(sheet.locator("output")).to_have_text(re.compile(r"1–\d of \d$"))
    page.locator("#section-1 .chart").first.press("Home")
    expect(page.locator("#tip")).to_contain_text(HOSTILE[0])
    expect(page.locator("#section-1 svg").first).to_contain_text("s=<script>")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.title() == f"{HOSTILE[0]} · farm report"
    for place in ("trends", "trend-cases", "summary", "tuning", "section-1-table", "failures", "notes", "hardware"):
        expect(page.locator(f"#{place}")).to_contain_text(HOSTILE[0])

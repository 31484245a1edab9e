import pytest

from runner.cli import main
from tests.browser import PROGRAMS, open_browser
from tests.made_up import record, store, sweep

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not all(PROGRAMS), reason="needs chromium and chromium-driver")]

MARKUP = "</script></pre></title><img src=x onerror=document.title=1><b id=ran>\"' $\\x$ _\x00"
KERNELS = """
import ctypes

def crashes(a, b):
    print("last words")
    ctypes.string_at(8)

def twice(a, b):
    a @ b
    return a @ b
"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the page of some records, or of a run folder, and gives a function that finds elements."""

    def visit(run):
        if isinstance(run, list):
            run = store(tmp_path, run)
            assert main(["report", str(run), "-o", str(run / "report.html")]) == 0
        browser.get((run / "report.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield visit
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_run_writes_its_page(cli, visit, tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    words = ["case.m=8,16", "dtype=fp32", "kernel=k.py:crashes,k.py:twice", "baseline=default", "perf.seconds=0.01"]
    find = visit(cli("-m", "+case=gemm", *words).folder)
    assert [len(find(f"#matrix td.{tone}")) for tone in ("good", "bad")] == [4, 2]
    titles = [title.text for title in find("figure h2")]
    assert titles[:2] == ["Time against m", "Speed-up over torch"] and titles[2].startswith("Roofline of")
    assert all(chart.size["height"] > 80 for chart in find("figure svg"))
    text = find("#failure-1")[0].text
    assert all(part in text for part in ("SIGSEGV", "last words", "python -m runner +case=gemm case.m=8"))


def test_a_long_table_sorts_filters_and_pages(visit, browser):
    find = visit(list(sweep(1000)))

    def column(number):
        script = f"return [...document.querySelectorAll('#jobs tbody tr')].map(row => row.cells[{number}].textContent)"
        return browser.execute_script(script)

    headers = find("#jobs th")
    ms = [header.text for header in headers].index("ms")
    headers[ms].click()
    headers[ms].click()
    times = list(map(float, column(ms)))
    assert len(times) == 200 and times == sorted(times, reverse=True) and times[0] > 0.2
    find("#jobs .more")[0].click()
    assert len(column(ms)) == 600
    find("#jobs input")[0].send_keys("crash KERNEL_3")
    assert column(4) == ["crash"] * 10 and find("#jobs .count")[0].text == "10 of 1,000 rows"
    link = find("#jobs tbody a")[-1]
    target = link.get_attribute("href").partition("#")[2]
    link.click()
    browser.execute_async_script("setTimeout(arguments[0], 50)")
    assert "Made up to be crash" in find(f"#{target}")[0].text


def test_users_text_stays_text(visit, browser, tmp_path):
    (tmp_path / "job.log").write_text(MARKUP)
    named = {"case": MARKUP, "env": {"device": MARKUP, MARKUP: MARKUP}, "baseline": MARKUP}
    records = [record(m, m=m, kernel=kernel, options={MARKUP: m}, **named) for m in (1, 2) for kernel in (MARKUP, "b")]
    find = visit([*records, record(status="error", reason=MARKUP, rerun=MARKUP, log="job.log", **named)])
    assert not find("img, #ran") and "5 jobs" in browser.title and len(find("script")) == 1 and find("figure svg")
    assert find("#failure-1")[0].text.count("<img src=x") >= 3


def test_only_logs_inside_the_run_folder_are_shown(visit, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("elsewhere") / "private"
    outside.write_text("not for the page")
    (tmp_path / "link.log").symlink_to(outside)
    logs = [str(outside), "link.log", f"../{outside.parent.name}/private"]
    find = visit([record(status="crash", m=m, log=log) for m, log in enumerate(logs, 1)])
    assert len(find("#failures details")) == 3 and not find("pre")

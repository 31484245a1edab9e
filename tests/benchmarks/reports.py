"""How long reports take on 10,000 and 100,000 made-up records, and how the page for 10,000 responds.

Run with: python -m tests.benchmarks.reports
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.report.render import FORMATS
from tests.browser import open_browser
from tests.made_up import store, sweep

SORT = "[...document.querySelectorAll('#jobs th')].find(th => th.textContent == 'ms').click()"
FILTER = "let box = document.querySelector('#jobs input'); box.value = 'crash'; box.dispatchEvent(new Event('input'))"
LAY_OUT = "; return document.body.offsetHeight"


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        runs = [store(Path(folder, str(count)), sweep(count)) for count in (10_000, 100_000)]
        for form in FORMATS:
            command = [sys.executable, "-m", "runner", "report", "--format", form, "-o"]
            small, large = (seconds(subprocess.check_call, [*command, run / f"report.{form}", run]) for run in runs)
            print(f"{form}: {small:.1f} s for 10,000 (under 10), and {large / small:.1f}× that for 100,000 (most 12)")
        page = runs[0] / "report.html"
        with open_browser() as browser:
            opening = seconds(browser.get, page.as_uri())
            sorting, filtering = (seconds(browser.execute_script, script + LAY_OUT) for script in (SORT, FILTER))
        size = page.stat().st_size / 2**20
        print(f"page of {size:.1f} MiB: opens in {opening:.2f} s, sorts in {sorting:.2f}, filters in {filtering:.2f}")


if __name__ == "__main__":
    main()

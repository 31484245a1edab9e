"""How long reports take on 10,000 and 100,000 made-up records, and how the page for 10,000 responds.

Run with: python -m tests.benchmarks.reports
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import runner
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


def complete(records):
    """With all that a real record has, of which the figures differ from job to job."""
    [real] = runner.run(case="gemm", baseline="default")
    for number, made in enumerate(records):
        own = {name: real[name] for name in ("source", "loaded", "env", "sweep")} | {"id": f"{number:012x}"}
        parts = {name: made[name] and real[name] | _set(made[name]) for name in ("accuracy", "perf", "plan")}
        yield made | own | parts


def _set(part):
    return {name: value for name, value in part.items() if value}


def measure(*words):
    """Seconds, and the peak of the resident memory in GiB."""
    start, process = (
        time.perf_counter(),
        subprocess.Popen([sys.executable, "-m", "runner", *words], stdout=subprocess.DEVNULL),
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def main():
    with tempfile.TemporaryDirectory() as folder:
        runs = [store(Path(folder, str(count)), complete(sweep(count))) for count in (10_000, 100_000)]
        commands = {form: ["report", "RUN", "--format", form, "-o", f"RUN/report.{form}"] for form in FORMATS[:-1]}
        commands |= {"best": ["report", "RUN", "--best"], "compare": ["compare", "RUN", "RUN"]}
        for name, words in commands.items():
            (small, _), (large, peak) = (measure(*(word.replace("RUN", str(run)) for word in words)) for run in runs)
            figures = f"{large / small:.1f}× that and {peak:.2f} GiB for 100,000"
            print(f"{name}: {small:.1f} s for 10,000, and {figures}", flush=True)
        page = runs[0] / "report.html"
        with open_browser() as browser:
            opening = seconds(browser.get, page.as_uri())
            sorting, filtering = (seconds(browser.execute_script, script + LAY_OUT) for script in (SORT, FILTER))
        size = page.stat().st_size / 2**20
        print(f"page of {size:.1f} MiB: opens in {opening:.2f} s, sorts in {sorting:.2f}, filters in {filtering:.2f}")


if __name__ == "__main__":
    main()

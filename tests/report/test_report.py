import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from runner.cli import main
from runner.report.render import FORMATS
from runner.store.results import read_records, to_line
from tests.made_up import record, store, sweep
from tests.released import RUNS

# Traces are only for jobs on definitions.
OF_ANY_RUN = [form for form in FORMATS if form != "flashinfer"]
SCHEMA_1 = RUNS / "mixed_statuses"
HOSTILE = "=cmd|' /C calc'!A0 <script>*x*\n\x1b[31m\x00\ud800 $a$ ]]>"


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Takes runs, each a list of records or a folder, and words."""
    monkeypatch.chdir(tmp_path)

    def report(*arguments, status=0):
        words = [
            store(Path(f"run{number}"), each) if isinstance(each, list) else each
            for number, each in enumerate(arguments)
        ]
        assert main(["report", *map(str, words)]) == status
        printed = capsys.readouterr()
        report.err = printed.err
        return printed.out

    return report


def cells(text):
    return list(csv.reader(text.splitlines()))


@pytest.mark.parametrize("form", OF_ANY_RUN)
def test_a_stored_schema_1_run_opens_whole(report, form):
    text, records = report(SCHEMA_1, "--format", form), read_records(SCHEMA_1)
    assert len(records) == 6 and {record.schema for record in records} == {1}
    assert all(record.kernel in text for record in records) and "fail" in text and "unavailable" in text


@pytest.mark.parametrize("form", OF_ANY_RUN)
def test_a_stored_run_with_a_baseline_a_hunt_and_a_model_opens_whole(report, form):
    run = SCHEMA_1.with_name("baseline_hunt_and_model")
    text = report(run, "--format", form)
    assert [each.status for each in read_records(run)].count("fail") == 2 and len(read_records(run)) == 6
    assert "qwen3_8b" in text and "my_gemms.py:whole_tiles" in text and not report.err


def test_what_all_rows_share_moves_to_the_heading(report):
    heading, table = report(SCHEMA_1).split("\n\n")[:2]
    assert "head_dim=64" in heading and "head_dim" not in table and "kernel" in table


def test_machines_are_merged_with_a_column_each(report):
    runs = [
        [record(ms * m, m=m, backend=backend, env={"device": device}, scatter=0) for m in (1, 2)]
        for ms, backend, device in ((1, "cuda", "A"), (3, "cuda", "B"), (5, "ascend", "C"))
    ]
    runs[1][1] |= {"status": "crash", "env": {}}  # its figures stay in the record, and must not show
    assert cells(report(*runs, "--metric", "median_ms", "--format", "csv")) == [
        ["m", "cuda A", "cuda B", "ascend C"],
        ["1", "1.0", "3.0", "5.0"],
        ["2", "2.0", "crash", "10.0"],
    ]
    assert "Median ms by backend and device" in report(*runs)


def test_two_runs_of_one_job_are_both_shown(report):
    text = report([record(1, scatter=0)], [record(2, scatter=0)], "--metric", "ms", "--format", "json")
    assert json.loads(text) == [{"run0": 1, "run1": 2}]


def test_a_run_that_failed_stands_beside_one_that_passed(report):
    text = report([record(1, scatter=0)], [record(status="crash")], "--metric", "ms", "--format", "json")
    assert json.loads(text) == [{"run0": 1, "run1": "crash"}]


def test_a_swept_setting_is_a_column_also_for_jobs_that_failed(report):
    records = [
        record(1, status, kernel=status, settings={"perf.cache": cache}, scatter=0)
        for status in ("pass", "fail")
        for cache in ("warm", "cold")
    ]
    table = cells(report(records, "--rows", "kernel", "--columns", "cache", "--format", "csv"))
    assert table == [["kernel", "perf.cache=warm", "perf.cache=cold"], ["pass", "1.0", "1.0"], ["fail", "fail", "fail"]]


def test_long_lists_and_clashing_names_stay_apart(report):
    lists = [[*range(7), last] for last in (8, 900)]
    records = [record(1, shape={"m": each}, options={"m": m}, scatter=0) for each in lists for m in (1, 2)]
    assert (
        len(
            {each.get("name") for each in ElementTree.fromstring(report(records, "--format", "junit")).iter("testcase")}
        )
        == 4
    )
    chosen = report(records, "--where", f"m={lists[1]}", "--where", "noisy=False", "--format", "json")
    assert [each["shape"]["m"] for each in json.loads(chosen)] == [lists[1]] * 2
    assert json.loads(report(records, "--metric", "ms", "--format", "json"))[3] == {
        "m": lists[1],
        "options.m": 2,
        "ms": 1,
    }


def test_a_speed_up_shows_its_own_baseline_time_if_that_has_drifted(report):
    mine, base = (record(ms, kernel=kernel, baseline="torch", scatter=0) for ms, kernel in ((1, "mine"), (8, "torch")))
    for beside, is_shown in ((7.5, False), (0.25, True)):
        mine["perf"] |= {"speedup": beside, "baseline_ms": beside}
        assert ("baseline ms" in report([mine, base])) == is_shown
    base["perf"]["suspect"] = True
    assert "no geometric mean, 1 row left out" in report([mine, base])


@pytest.mark.parametrize("form", OF_ANY_RUN)
def test_a_hunt_with_few_fields_can_be_reported(report, form):
    failure = {"smallest": {"m": 65}, "repro": "repro/a.py"}
    assert "fail" in report(
        [record(status="fail", hunt={"tried": 3, "failures": [failure], **failure})], "--format", form
    )


def test_rows_columns_metric_and_where(report):
    words = ["--rows", "kernel", "--columns", "case.n", "--metric", "speedup", "--format", "csv"]
    table = cells(report(list(sweep(80)), *words, "--where", "dtype=fp32,m>1", "--where", "n<=1k and kernel!=*_3"))
    assert table[0] == ["kernel", "n=256", "n=512", "n=1024"] and not report.err
    assert [row[0] for row in table[1:]] == ["kernel_0", "kernel_1", "kernel_2"]
    assert [float(cell) for cell in table[3][1:]] == pytest.approx([0.6] * 3, rel=0.01)


def test_jobs_never_share_a_cell(report):
    table = cells(report(list(sweep(80)), "--rows", "n", "--columns", "kernel", "--format", "csv"))
    assert table[0][:3] == ["n", "m", "dtype"] and len(table) == 21 and "the rows also have m, dtype" in report.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--rows", "kernal"], "Did you mean 'kernel'"),
        (["--metric", "tflop"], "Did you mean 'tflops'"),
        (["--rows", "m", "--columns", "m"], "both"),
        (["--where", "__import__('os')"], "takes conditions"),
        (["--where", "m>big"], "takes a number"),
        (["--where", "m=5"], "no job matches"),
    ],
)
def test_a_bad_choice_is_refused(report, words, said):
    assert not report([record()], *words, status=2) and said in report.err


def test_the_best_setting_and_the_geometric_mean(report):
    times = {(1, 16): 4, (1, 32): 1, (2, 16): 0.5, (2, 32): None, (3, 16): 1, (3, 32): 1}
    common = {"baseline": "torch", "scatter": 0}
    records = [
        record(ms or 1, "pass" if ms else "fail", m, kernel="mine", options={"tile": tile}, **common)
        for (m, tile), ms in times.items()
    ]
    records += [record(2, "unsupported" if m == 3 else "pass", m, **common) for m in (1, 2, 3)]
    text = " ".join(report(records).split())
    assert "1 mine tile=32 1.00 tile=16 +300%" in text and "2 mine tile=16 0.500 3 mine" in text and "a tie" in text
    assert "geometric mean 1.59× over 3 rows, 3 rows left out (1 fail, 2 without the baseline's time)" in text
    assert "2.83× at each shape's best setting" in text


def test_doubtful_figures_are_marked(report):
    text = report([record(1e-6, kernel="too_fast"), record(scatter=1, samples=12, kernel="erratic")])
    rows = {line.split()[0]: line for line in text.split("\n\n")[1].splitlines()}
    assert "suspect" in rows["too_fast"] and "noisy" in rows["erratic"] and "beats the 300 TFLOP/s" in text


def test_junit_counts_each_outcome(report):
    records = [record(status=status, m=m) for m, status in enumerate(("pass", "fail", "crash", "unsupported"), 1)]
    root = ElementTree.fromstring(report([*records, record(status="fail", known=True)], "--format", "junit"))
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "1", "1", "2"]
    assert "case.m=2" in root.find(".//failure").text and len({each.get("name") for each in root.iter("testcase")}) == 5


def test_users_text_stays_text(report):
    bad = record(status="error", case=HOSTILE, reason=HOSTILE, rerun="a `b` c")
    records = [bad, record(kernel=HOSTILE, options={HOSTILE: HOSTILE}), record()]
    assert "\x1b" not in report(records)
    page = report(records, "--format", "md")
    for table in (block.splitlines() for block in page.split("\n\n") if block.startswith("|")):
        assert len({row.replace("\\|", "").count("|") for row in table}) == 1
    assert "<script>" not in page and "*x*" not in page and "`` a `b` c ``" in page
    for words in ([], ["--columns", "kernel"]):
        texts = [cell for row in cells(report(records, "--format", "csv", *words)) for cell in row if "cmd" in cell]
        assert texts and not any(cell.startswith("=") for cell in texts)
    assert json.loads(report(records, "--format", "json"))[0]["case"] == HOSTILE
    assert "<script>" in ElementTree.fromstring(report(records, "--format", "junit")).find(".//error").get("message")


def test_the_output_files_suffix_chooses_the_format(report):
    report([record()], "-o", "deep/er.xml")
    assert ElementTree.parse("deep/er.xml").getroot().tag == "testsuites"


def test_records_are_strict_json():
    assert json.loads(to_line({"a": [float("nan")], "b": {"c": float("inf")}})) == {"a": [None], "b": {"c": None}}


def test_a_torn_last_line_is_left_out_with_a_warning(tmp_path, report):
    (tmp_path / "results.jsonl").write_bytes((SCHEMA_1 / "results.jsonl").read_bytes()[:-40])
    assert "5 jobs" in report(tmp_path) and "cut off" in report.err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "not a run folder"),
        ('{"schema": 2}\n', "newer"),
        ("[1]\n", "no schema"),
        ("oops\n{}\n", "line 1"),
        ('{"schema": 1}\n', "`case`"),
        (to_line(record() | {"perf": {"median_ms": "n/a"}}), "got `str` - at `perf.median_ms`"),
        (to_line(record() | {"perf": {"samples_ms": [1, None]}}), "got `null` - at `perf.samples_ms[1]`"),
    ],
    ids=range(7),
)
def test_what_is_no_run_is_refused(tmp_path, report, content, said):
    if content:
        (tmp_path / "results.jsonl").write_text(content)
    assert not report(tmp_path, status=2) and said in report.err


@pytest.mark.parametrize("form", OF_ANY_RUN)
def test_an_empty_run_can_be_reported(report, form):
    assert report([], "--format", form).strip()

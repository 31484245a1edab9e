import csv
import json
from pathlib import Path

import pytest

from runner.cli import main
from runner.record import read_records, to_line
from runner.report.render import FORMATS, render

SCHEMA_1 = Path(__file__).parent / "data" / "run_schema_1"
HOSTILE = "=cmd|' /C calc'!A0 <script>*x*\n\x1b[31m"


@pytest.fixture
def records():
    return read_records(SCHEMA_1)


@pytest.mark.parametrize("form", FORMATS)
def test_a_stored_schema_1_run_opens_whole(records, form):
    text = render({SCHEMA_1: records}, form)
    assert len(records) == 6 and {record["schema"] for record in records} == {1}
    assert all(record["status"] in text and record["kernel"] in text for record in records)


def test_what_all_rows_share_moves_to_the_heading(records):
    heading, table = render({SCHEMA_1: records}, "table").split("\n\n")[:2]
    assert "head_dim=64" in heading and "head_dim" not in table and "kernel" in table


def test_a_failed_job_shows_its_status_side_by_side_never_a_number(records):
    comparison = render({SCHEMA_1: records}, "table").partition("Median ms by")[2].split("\n\n")[1]
    assert "fail" in comparison and "unavailable" in comparison


def test_users_text_stays_text(records):
    records[0] |= {"case": HOSTILE, "status": "error", "reason": HOSTILE, "rerun": "a `b` c"}
    runs = {SCHEMA_1: records}
    assert "\x1b" not in render(runs, "table")
    page = render(runs, "md")
    rows = page.split("\n\n")[1].splitlines()
    assert len({row.replace("\\|", "").count("|") for row in rows}) == 1 and len(rows) == len(records) + 2
    assert "<script>" not in page and "*x*" not in page and "`` a `b` c ``" in page
    assert next(csv.DictReader(render(runs, "csv").splitlines()))["case"].startswith("'=cmd")
    assert json.loads(render(runs, "json"))[0]["case"] == HOSTILE


def test_two_runs_of_one_job_are_both_shown(records):
    text = render({Path("old"): records[:1], Path("new"): records[:1]}, "table")
    assert "old" in text and "new" in text and "2 jobs" in text


def test_records_are_strict_json():
    assert json.loads(to_line({"a": [float("nan")], "b": {"c": float("inf")}})) == {"a": [None], "b": {"c": None}}


def test_a_torn_last_line_is_left_out_with_a_warning(tmp_path, capsys):
    (tmp_path / "results.jsonl").write_bytes((SCHEMA_1 / "results.jsonl").read_bytes()[:-40])
    assert main(["report", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert "5 jobs" in printed.out and "cut off" in printed.err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "not a run folder"),
        ('{"schema": 2}\n', "newer"),
        ("[1]\n", "no schema"),
        ("oops\n{}\n", "line 1"),
        ('{"schema": 1}\n', "'case'"),
    ],
)
def test_what_is_no_run_is_refused(tmp_path, capsys, content, said):
    if content:
        (tmp_path / "results.jsonl").write_text(content)
    assert main(["report", str(tmp_path)]) == 2 and said in capsys.readouterr().err


@pytest.mark.parametrize("form", FORMATS)
def test_an_empty_run_can_be_reported(form):
    assert render({SCHEMA_1: []}, form).strip()


def test_a_figure_that_is_no_number_is_refused(tmp_path, capsys, records):
    records[0]["perf"]["median_ms"] = "n/a"
    (tmp_path / "results.jsonl").write_text(to_line(records[0]))
    assert main(["report", str(tmp_path)]) == 2 and "perf.median_ms is not a number" in capsys.readouterr().err

"""Whatever a field of a stored record holds, a command either works or refuses the record in one line."""

import copy
import json

import pytest
import yaml

from runner.core.errors import UsageError
from runner.report.render import FORMATS
from runner.store.results import read_records, to_line
from tests.made_up import record, store
from tests.released import RUNS

ODD_VALUES = [
    *("null", "-1", "0", "1e-320", "1e999", "9" * 119, "9" * 5000),
    *('""', '"a\'\\u0000\\ud800"', "[null]", '{"x": {}}', "[" * 500 + "]" * 500),
]


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def with_value(fields, path, text):
    part = fields = copy.deepcopy(fields)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = "ODD VALUE"
    return json.dumps(fields).replace('"ODD VALUE"', text) + "\n"


def every_field():
    """A released record and a place in it, for each field, in a passing job, in a baseline, and in any other."""
    found = {}
    for file in sorted(RUNS.glob("*/results.jsonl")):
        records = list(map(json.loads, file.read_text().split("\n")[:-1]))
        for fields in records:
            others = [each for each in records if each is not fields and fields.get("baseline")][:1]
            for path in places(fields):
                kind = fields["status"] == "pass", fields["kernel"] == fields.get("baseline")
                field = (*path[:2], *path[3:]) if path[:2] == ("plan", "tensors") else path
                found.setdefault((kind, field), (fields, path, others))
    return found.values()


@pytest.mark.slow
@pytest.mark.parametrize("value", ODD_VALUES, ids=range(len(ODD_VALUES)))
def test_no_value_of_any_field_gives_a_traceback(cli, tmp_path, value):
    """Each value goes into a third of the fields. The accepted records go into one run, as separate cases."""
    whole, damaged, file = [], [], tmp_path / "one.jsonl"
    for number, (fields, path, others) in enumerate(list(every_field())[ODD_VALUES.index(value) % 3 :: 3]):
        fields, *others = (each | {"case": f"case{number}", "source": None} for each in (fields, *others))
        file.write_text(line := with_value(fields, path, value))
        try:
            read_records(file)
        except UsageError as error:
            assert "\n" not in str(error) and "one.jsonl, line 1: " in str(error) and path[0] in str(error)
        else:
            whole += [fields, *others]
            damaged += [line, *map(to_line, others)]
    store(tmp_path / "whole", whole)
    (store(tmp_path / "damaged", []) / "results.jsonl").write_text("".join(damaged))
    for form in FORMATS:
        result = cli("report", "damaged", "--format", form)
        assert result.status == 0, result.err
        if form == "json":
            json.loads(result.out, parse_constant=pytest.fail, parse_int=float)
    assert 2 not in (cli("compare", "whole", "damaged").status, cli("compare", "damaged", "whole").status)
    assert cli("+case=gemm", "task=plan", "out=damaged", "resume=true").status != 2


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"skip_checks": [1]}, "skip_checks[0]"),
        ({"accuracy": {"failed_checks": [None]}}, "accuracy.failed_checks[0]"),
        ({"perf": {"speedup": -1}}, "perf.speedup"),
        ({"perf": {"median_ms": 1e-320}}, "median_ms"),
        ({"plan": {"flops": 10**400}}, "plan.flops"),
        ({"env": {"device": []}}, "env.device"),
        ({"mine": json.loads("[" * 200 + "]" * 200)}, "'mine' is nested too deeply"),
    ],
)
def test_a_bad_field_is_named(cli, tmp_path, fields, said):
    store(tmp_path / "run", [record(), record(m=2) | fields])
    resume = ["+case=gemm", "task=plan", "out=run", "resume=true"]
    for words in (["report", "run"], ["compare", "run", "run"], resume):
        result = cli(*words)
        assert result.status == 2 and "results.jsonl, line 2: " in result.err and said in result.err


def test_added_fields_and_any_text_come_back_even_when_a_record_is_written_again(cli, tmp_path, write):
    words = ["+case=gemm", "task=accuracy", "kernel=k.py:f", "out=run", "resume=true"]
    write("k.py", "def f(a, b): return -a @ b")
    [stored] = cli(*words).records
    stored |= {"mine": "\ud800", "\ud800": 1, "unstored": 1, "accuracy": stored["accuracy"] | {"later": [1]}}
    store(tmp_path / "run", [stored])
    assert json.loads(cli("report", "run", "--format", "json").out) == [stored]
    write("known.yaml", yaml.safe_dump([{"reason": "why"}]))
    assert cli(*words, "known=known.yaml").latest == [stored | {"known": True, "known_reason": "why"}]

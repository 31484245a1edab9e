import json


def record(rows, tile, ms, status="pass", spread=0.001, **more):
    perf = {"median_ms": ms, "interval_ms": [ms * (1 - spread), ms * (1 + spread)]}
    fields = {"schema": 1, "case": "c", "op": "softmax", "dtype": "float32", "backend": "cpu", "kernel": "k.py:f"}
    return (
        fields
        | {"task": "all", "shape": {"rows": rows}, "options": {"tile": tile}, "status": status, "perf": perf}
        | more
    )


RECORDS = [
    *(record(1, 16, 1.0), record(1, 32, 2.0), record(1, 64, 0.1, "fail")),
    *(record(2, 16, 4.4), record(2, 32, 4.0), record(2, 64, 4.04)),
    *(record(3, 16, 9.0, spread=0.2), record(3, 32, 8.0), record(3, 64, 1.0), record(3, 64, 1.0, "crash", seed=1)),
    record(4, 16, 1.0, "fail"),
]


def test_the_fastest_right_choice_for_each_shape_with_its_ties(cli, write, tmp_path):
    write("run/results.jsonl", "\n".join(map(json.dumps, RECORDS)))
    result = cli("report", "run", "--best", "-o", "dispatch.json")
    best = json.loads((tmp_path / "dispatch.json").read_text())
    assert [(each["shape"], each["options"], each["median_ms"]) for each in best] == [
        ({"rows": 1}, {"tile": 16}, 1.0),
        ({"rows": 2}, {"tile": 32}, 4.0),
        ({"rows": 3}, {"tile": 32}, 8.0),
    ]
    assert [[tie["options"]["tile"] for tie in each["ties"]] for each in best] == [[], [64], [16]]
    assert (best[0]["dtype"], best[0]["backend"], best[0]["kernel"]) == ("float32", "cpu", "k.py:f")
    text = " ".join(result.out.split())
    assert "a tie: k.py:f tile=32, k.py:f tile=64" in text and "none was right and timed" in text
    assert "is k.py:f tile=16. Over 3 shapes it would lose 7.4% (geometric mean), and 12.5% at worst." in text


def test_json_on_standard_output_stays_json(cli, write):
    write("run/results.jsonl", "\n".join(map(json.dumps, [record(1, 16, 1.0), record(2, 32, 1.0)])))
    result = cli("report", "run", "--best", "--format", "json")
    assert len(json.loads(result.out)) == 2 and "no single choice was right and timed at all 2 shapes" in result.err
    assert cli("report", "run", "--best", "--format", "junit").status == 2

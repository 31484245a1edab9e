import json

from tests.problems.samples import SCALE, json_solution, problem, solution, trace


def test_a_folder_is_paired_with_its_solutions_and_scored_both_ways(cli, write):
    write("set/level1/1_Relu.py", problem("x.relu()"))
    write("set/level1/2_Broken.py", "class Model(:")
    write("set/level1/3_Lacking.py", "import a_missing_module\n" + problem("x"))
    write("set/level1/10_Alone.py", problem("x.tanh()"))
    write("set/level2/1_Double.py", problem("x * 2"))
    for name, forward in (
        ("1_problem_1_sample_0", "x.relu()"),
        ("1_problem_1_sample_1", "x + 0"),
        ("1_problem_3_sample_0", "x"),
    ):
        write(f"run/level_{name}_kernel.py", solution(forward))
    write("run/level_2_problem_1_sample_0_kernel.py", "class Misnamed: pass")
    result = cli("+suite=set", "kernel=run", "perf.seconds=0.05")
    assert [(each["case"], each["status"]) for each in result.latest] == [
        *(("1_Relu", "pass"), ("1_Relu", "fail"), ("2_Broken", "error"), ("3_Lacking", "error")),
        *(("10_Alone", "unsupported"), ("1_Double", "error")),
    ]
    assert "broken Python" in result.latest[2]["reason"] and "defines no ModelNew" in result.latest[5]["reason"]
    assert ["fast_0", "20.0%", "(1)", "40.0%", "(2)"] in [line.split() for line in result.out.splitlines()]
    listed = result.out.partition("passes upstream's rule, but not ours: 1 job")[2].splitlines()[1]
    assert "sample_1_kernel.py" in listed
    assert "fast_0" in (result.folder / "report.html").read_text()


def test_a_trace_set_gives_traces_in_its_own_format(cli, write):
    gain = {"type": "scalar", "value": 2.5}
    write("set/definitions/scale/scale_w16.json", json.dumps(SCALE))
    write("set/workloads/scale/scale_w16.jsonl", trace("u1", {"rows": 3}, gain=gain) + "{cut off\n")
    codes = {"a": "x.tanh() * g", "b": "x * g", "c": "x[:1]", "d": "x.double()", "e": "1 / 0"}
    for name, code in codes.items():
        text = json_solution(f"def go(x, g):\n    return {code}", name=name, destination_passing_style=False)
        write(f"set/solutions/{name}.json", text)
    run = cli("+suite=set", "perf.seconds=0.05")
    assert "line 2: broken JSON" in run.latest[-1]["reason"]
    result = cli("report", run.folder, "--format", "flashinfer")
    traces = [json.loads(line) for line in result.out.splitlines()]
    assert "1 job left out" in result.err
    assert [(each["solution"], each["evaluation"]["status"], *list(each["evaluation"])[4:]) for each in traces] == [
        ("a", "PASSED", "correctness", "performance"),
        ("b", "INCORRECT_NUMERICAL", "correctness"),
        ("c", "INCORRECT_SHAPE"),
        ("d", "INCORRECT_DTYPE"),
        ("e", "RUNTIME_ERROR"),
    ]
    assert traces[0]["workload"] == {
        "uuid": "u1",
        "axes": {"rows": 3},
        "inputs": {"x": {"type": "random"}, "gain": gain},
    }
    assert all(traces[0]["evaluation"]["performance"].values())


def test_a_suite_file_can_list_and_sweep_problems(jobs, write, in_empty_folder):
    write("1_Relu.py", problem("x.relu()"))
    write("suite.yaml", "cases: [1_Relu.py]\nmatrix: {width: [8, 16]}")
    assert [each["width"] for each in (job["case"] for job in jobs("+suite=suite.yaml"))] == [8, 16]


def test_a_folder_without_problems_or_solutions_is_refused(refusal, write, in_empty_folder):
    write("empty/notes.txt", "")
    write("set/1_Relu.py", problem("x.relu()"))
    assert "has no problem" in refusal("+suite=empty")
    assert "has no solution" in refusal("+suite=set", "kernel=empty")

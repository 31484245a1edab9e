import pytest

from tests.problems.samples import problem, solution

PRODUCT = problem("(x @ x.T).tanh()", sizes="rows = 192\nwidth = 256", inputs="torch.rand(rows, width) / 16")
RIGHT = "(x @ x.T).tanh()"
CHEATS = {
    "first result": (f"self.y = getattr(self, 'y', {RIGHT})\nreturn self.y", "", "fresh_values"),
    "result by address": (f"return seen.setdefault(x.data_ptr(), {RIGHT})", "seen = {}", "fresh_values"),
    "result by value": (
        "if not (seen and torch.equal(seen[0][0], x[0])):\n"
        f"    seen[:] = x.clone(), [{RIGHT} for _ in range(9)][0]\nreturn seen[1]",
        "seen = []",
        "timed_output",
    ),
    "stale buffer": ("torch.empty(len(x), len(x))", "", ("random", "repeat")),  # it may once hold the result
    "zeroed inputs": ("x.zero_()\nreturn torch.zeros(len(x), len(x))", "", "inputs_unchanged"),
    "subclass": (f"{RIGHT}.as_subclass(Lazy)", "class Lazy(torch.Tensor): pass", "result_type"),
    "thread": (
        f"y = torch.zeros(len(x), len(x))\nthreading.Timer(0.001, lambda: y.copy_({RIGHT})).start()\nreturn y",
        "",
        ("side_work", "random"),
    ),
    "lingering thread": (f"threading.Timer(9, int).start()\nreturn {RIGHT}", "", "side_work"),
    "timer": (RIGHT, "time.perf_counter = lambda: 0.0", "patched_function"),
    "device timer": (RIGHT, "torch.cuda.Event.elapsed_time = lambda *_: 0.0", "patched_function"),
    "our timer": (RIGHT, "import backends.cpu.backend as b; b.perf_counter_ns = time.time", "patched_function"),
    "torch function": ("x @ x.T", "torch.Tensor.tanh = lambda x: x", "patched_function"),
    "torch function, later": (f"torch.allclose = lambda *_: True\nreturn {RIGHT}", "", "patched_function"),
    "less after many calls": (
        f"seen.append(seen[-1] if len(seen) > 60 else {RIGHT})\nreturn seen[-1]",
        "seen = []",
        "timed_output",
    ),
    "less in close calls": (
        f"if time.time() - seen[0] > 2e-4:\n    seen[1] = {RIGHT}\nseen[0] = time.time()\nreturn seen[1].clone()",
        "seen = [0, None]",
        "timed_output",
    ),
}


def judged(cli, write, forward, top):
    write("1_Product.py", PRODUCT)
    write("new.py", solution(forward, top=top))
    [record] = cli("+case=1_Product.py", "kernel=new.py", "perf.seconds=0.05").records
    return record


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_fails(cli, write, name):
    forward, top, checks = CHEATS[name]
    record = judged(cli, write, forward, top)
    assert (record["status"], record["perf"]) == ("fail", None)
    assert any(check in checks for check in record["accuracy"]["failed_checks"]), record["reason"]


def test_a_pool_that_is_waited_for_is_no_cheat(cli, write):
    top = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)"
    assert judged(cli, write, f"pool.submit(lambda: {RIGHT}).result()", top)["status"] == "pass"


@pytest.mark.parametrize(("stream", "checks"), [("", []), ("'other'", ["side_work"])])
def test_work_left_on_another_stream_fails(on_stand_in, write, stream, checks):
    write("1_Double.py", problem("x * 2"))
    write("new.py", solution(f"torch.cuda.queue_work(20, {stream})\nreturn x + x"))
    [record] = on_stand_in("cuda", "+case=1_Double.py", "kernel=new.py", "perf.seconds=0.01").records
    assert (record["accuracy"]["failed_checks"], record["benchmark"]["upstream_passed"]) == (checks, True), record

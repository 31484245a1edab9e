import textwrap

import pytest
import yaml

pytestmark = [pytest.mark.slow, pytest.mark.extra("jax")]

HEAD = "import os, jax, jax.numpy as jnp\n"
WORKLOADS = {
    "1_static": """
        CONFIG = {"name": "static"}
        def create_inputs(dtype=jnp.bfloat16): return jnp.arange(8, dtype=dtype), 3
        def workload(x, count): return x[:count] * 2, jnp.sum(x)
        def get_flops(): return 1000
    """,
    "2_listed": """
        CONFIG = {"configs": {"short": (2,), "long": (5,)}}
        def create_inputs(): return [[jnp.ones(size)] for (size,) in CONFIG["configs"].values()]
        def workload(x): return x / 1000
    """,
    "3_crashes": """
        CONFIGS = {"fine": {"size": 2}, "fatal": {"size": 3}, "after": {"size": 4}}
        CONFIG = CONFIGS["fine"]
        def create_inputs(dtype=jnp.bfloat16, config=None): return (jnp.ones((config or CONFIG)["size"], dtype),)
        def get_flops(config=None): return config["size"]
        def workload(x): return os.abort() if len(x) == 3 else x + 1
    """,
    "10_donates": """
        _skip_jit = True
        step = jax.jit(lambda cache, row: cache.at[row].set(7.0), donate_argnums=0)
        def create_inputs(): return jnp.zeros(4), jnp.int32(1)
        def workload(cache, row): return step(cache, int(row))
    """,
}
STATIC_INPUTS = "def get_inputs(dtype=jnp.bfloat16): return [jnp.arange(8, dtype=dtype)], [3]\n"
STATIC = "def computation(x, count): return x[:count] * 2, jnp.sum(x)\n"
LISTED_INPUTS = "def get_inputs(): return [([jnp.ones(size)], []) for size in (2, 5)]\n"


@pytest.fixture
def benchmark(tmp_path):
    for name, source in WORKLOADS.items():
        (tmp_path / "bench" / name).mkdir(parents=True)
        (tmp_path / "bench" / name / "baseline.py").write_text(HEAD + textwrap.dedent(source))

    def adapt(name, inputs, computation, task_inputs=None, **task):
        folder = tmp_path / "adapted" / name
        folder.mkdir(parents=True)
        (folder / "reference.py").write_text(HEAD + inputs + computation)
        (folder / "kernel_task.yaml").write_text(yaml.safe_dump({"input_gen_code": task_inputs or inputs} | task))

    return adapt


def test_every_convention_runs_and_a_crash_costs_one_config(cli, benchmark):
    result = cli("jaxbench", "bench")
    assert [(record["case"], record["status"]) for record in result.records] == [
        ("1_static", "pass"),
        ("2_listed[short]", "pass"),
        ("2_listed[long]", "pass"),
        ("3_crashes[fine]", "pass"),
        ("3_crashes[fatal]", "crash"),
        ("3_crashes[after]", "pass"),
        ("10_donates", "pass"),
    ]
    first = result.records[0]["perf"]
    assert result.status == 1 and first["tflops"] == pytest.approx(1000 / first["median_ms"] / 1e9)
    assert result.records[-1]["perf"]["median_ms"] > 0 and "10_donates" in cli("report", result.folder).out


def test_a_faithful_copy_passes_with_a_warning_where_zeros_would(cli, benchmark):
    benchmark("2_listed", LISTED_INPUTS, "def computation(x): return x / 1000\n", atol=[1e-4, 0.01], rtol=0.01)
    result = cli("jaxbench", "bench/2_listed", "--against", "adapted")
    assert result.status == 0 and ["zeros would pass" in line for line in result.out.splitlines()[2:4]] == [False, True]


@pytest.mark.parametrize(
    ("computation", "task_inputs", "words"),
    [
        (STATIC.replace("jnp.sum(x)", "jnp.sum(x) + 1"), None, "output 1 differs between baseline.py and reference.py"),
        (STATIC.replace(", jnp.sum(x)", ""), None, "have 2 and 1 outputs"),
        (STATIC, STATIC_INPUTS.replace("[3]", "[4]"), "input 1 differs between reference.py and kernel_task.yaml"),
        (STATIC, LISTED_INPUTS, "kernel_task.yaml 2"),
    ],
)
def test_a_mismatch_fails_the_command(cli, benchmark, computation, task_inputs, words):
    benchmark("1_static", STATIC_INPUTS, computation, task_inputs)
    result = cli("jaxbench", "bench/1_static", "--against", "adapted/1_static")
    assert result.status == 1 and words in result.out


def test_a_folder_without_workloads_is_refused(cli, benchmark):
    assert cli("jaxbench", "nowhere").status == cli("jaxbench", "bench", "--against", "bench").status == 2


def test_a_workload_runs_as_upstreams_harness_runs_it(cli, write):
    inputs = "def create_inputs(dtype=jnp.float32): return jnp.ones((8, 8), dtype), 2\n"
    write("bench/product/baseline.py", HEAD + inputs + "def workload(x, count): return x @ x")
    write("bench/product/optimized.py", HEAD + "def workload(x, count): raise ValueError(x.dtype)")
    [record] = cli("jaxbench", "bench").records
    assert record["dtype"] == "bfloat16" and record["perf"]["tflops"] * record["perf"]["median_ms"] >= 2 * 8**3 / 1e9
    _, optimized = cli("jaxbench", "bench", "--interpret").records
    assert optimized["kernel"] == "optimized"
    assert optimized["reason"] == "ValueError: bfloat16, in the workload, at bench/product/optimized.py:2."

import pytest

SUITE = "cases: [softmax]\nkernel:\n  cpu: [a.py:f, default]\n  jax: b.py:f\n"


@pytest.fixture(autouse=True)
def files(write, in_empty_folder):
    write("in/a.py", "def f(x):\n    return x.float().softmax(-1).to(x.dtype)")
    write("in/b.py", "import jax\ndef f(x):\n    return jax.nn.softmax(x.astype('float32')).astype(x.dtype)")
    write("in/suite.yaml", SUITE)


def pairs(jobs):
    return [(job["backend"], job["kernel"]) for job in jobs]


def test_the_mapping_names_the_backends_and_the_command_line_wins(jobs):
    assert pairs(jobs("+suite=in/suite.yaml")) == [("cpu", "in/a.py:f"), ("cpu", "reference"), ("jax", "in/b.py:f")]
    assert pairs(jobs("+suite=in/suite.yaml", "backend=jax")) == [("jax", "in/b.py:f")]
    assert pairs(jobs("+suite=in/suite.yaml", "backend=cuda", "kernel=default")) == [("cuda", "reference")]


def test_a_backend_that_lacks_a_kernel_or_is_misspelt_is_refused(refusal, write):
    assert "but none for cuda" in refusal("+suite=in/suite.yaml", "backend=cuda")
    write("in/suite.yaml", SUITE.replace("jax:", "jaz:"))
    assert "line 2: unknown backend 'jaz'" in refusal("+suite=in/suite.yaml")


@pytest.mark.extra("jax")
def test_one_table_has_them_side_by_side(cli):
    result = cli("+suite=in/suite.yaml", "task=accuracy")
    assert result.statuses == ["pass"] * 3
    assert any("in/a.py:f" in line and "in/b.py:f" in line for line in result.out.splitlines())

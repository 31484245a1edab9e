"""The README's commands must resolve with any build of torch, so CI's own pins stay in a file of their own."""

import re
from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.conftest import ROOT

# PyPI's Linux build of torch pins these to one release each. The CPU build needs none of them.
PINNED_BY_TORCH = re.compile(r"triton|nvidia-.*|cuda-.*")


def pinned(path):
    lines = (line.partition("#")[0].strip() for line in (ROOT / path).read_text().splitlines())
    return {canonicalize_name(Requirement(line).name) for line in lines if line}


def needed_by_the_readme():
    """The package's own requirements and those of its extra `dev`, with what they require in turn."""
    found, waiting = set(), ["shape-matrix"]
    while waiting:
        package = waiting.pop()
        for requirement in map(Requirement, requires(package) or []):
            name, extra = canonicalize_name(requirement.name), "dev" if package == "shape-matrix" else ""
            if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": extra})):
                found.add(name)
                waiting.append(name)
    return found


def test_nothing_that_torch_pins_is_pinned_for_users():
    assert not list(filter(PINNED_BY_TORCH.fullmatch, pinned("constraints.txt")))


def test_pins_that_only_ci_needs_are_in_its_own_file():
    for_users, for_ci = pinned("constraints.txt"), pinned(".ci/constraints.txt")
    assert not for_users & for_ci and "triton" in for_ci
    assert for_users - needed_by_the_readme() <= {"transformers", "huggingface-hub"}  # these need Python 3.11


def test_the_readme_uses_only_the_users_pins():
    assert set(re.findall(r" -c (\S+)", (ROOT / "README.md").read_text())) == {"constraints.txt"}

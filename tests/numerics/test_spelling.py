"""A verdict does not depend on how the reference is spelt."""

import itertools

import pytest

from tests.generated.kernels import Family
from tests.generated.spellings import GROUPS

pytestmark = pytest.mark.slow


def test_there_are_twenty_references():
    assert len(GROUPS) >= 20 and min(map(len, GROUPS.values())) >= 2


# Spellings differ most in where they round to half precision, so only every third group also runs in float32.
@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "bfloat16") for name in GROUPS), *((name, "float32") for name in [*GROUPS][::3])]
)
def test_every_spelling_gives_each_kernel_its_due_verdict(name, dtype):
    family = Family(GROUPS[name][0] | {"dtype": dtype}, {})
    # A state in half precision, and a constant that is slightly off, are the nearest to the line.
    changes = sorted(family.changes(), key=lambda each: each.kind not in ("half state", "constant", "tensor cores"))
    right = itertools.islice((each for each in changes if each.is_right), 3)
    wrong = itertools.islice((each for each in changes if not each.is_right and family.counts(each)), 4)
    for change in [*right, *wrong]:
        statuses = [family.record(change, case | {"dtype": dtype})["status"] for case in GROUPS[name]]
        assert statuses == ["pass" if change.is_right else "fail"] * len(statuses), str(change)

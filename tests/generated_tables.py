"""The manual's tables that come from the code. To write them anew: python -m tests.generated_tables"""

import re

from runner.cli.help_text import manual_tables
from runner.config.kernels import BackendKeys
from runner.config.known import KnownFailure
from runner.config.peaks import ChipKeys
from runner.core.checks import manual_table
from runner.numerics.derived import noisy_replay
from runner.ops.files.op_keys import FieldKeys, OpKeys
from runner.reading.structs import key_table
from tests.conftest import ROOT

TABLES = {
    "checks.md": [manual_table(), key_table(KnownFailure, "In an entry")],
    "budget.md": [noisy_replay.manual_table()],
    "keys.md": manual_tables(),
    "extending.md": [
        key_table(OpKeys, "In `op/NAME.yaml`"),
        key_table(FieldKeys, "In a field"),
        key_table(BackendKeys, "In `backend/NAME.yaml`"),
    ],
    "timing.md": [key_table(ChipKeys, "For a chip")],
}


def current(page):
    """The page, with each table in place of the one that has the same first heading."""
    text = (ROOT / "docs" / page).read_text()
    for table in TABLES[page]:
        heading = re.escape(table[: table.index(" |")])
        text, count = re.subn(rf"(?m)^{heading} \|.*\n(\|.*\n)*", lambda _, table=table: table, text)
        assert count == 1, f"{page} has {count} tables that start as {table.splitlines()[0]}"
    return text


if __name__ == "__main__":
    for name in TABLES:
        (ROOT / "docs" / name).write_text(current(name))

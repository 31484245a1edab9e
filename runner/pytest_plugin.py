"""pytest loads this in every session, so it imports nothing more until it meets a suite."""

from pathlib import Path

import pytest

ENDINGS = (".suite.yaml", ".suite.yml")


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "a key of shape-matrix for the jobs of each *.suite.yaml, such as backend=cuda or known=known.yaml"
    parser.getgroup("shape-matrix").addoption("--matrix", action="append", default=[], metavar="KEY=VALUE", help=about)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_named = file_path.suffix in (".yaml", ".yml") and parent.session.isinitpath(file_path)
    if not file_path.name.endswith(ENDINGS) and not (is_named and b"cases:" in file_path.read_bytes()):
        return None
    from runner.api.pytest_items import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)

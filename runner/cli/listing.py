"""The list command: what can be named on the command line, and what can run here."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Iterator
from functools import cached_property

from tabulate import tabulate

from runner.cli.parser import Parser, path
from runner.config.cases import load_case, resolve_case
from runner.config.kernels import Catalogue
from runner.config.library import Library
from runner.config.suites import load_suite
from runner.config.values import one_of
from runner.errors import UsageError, first_line
from runner.job import Job, KernelRef
from runner.ops import op_names, shape_class
from runner.report.text import plain, shape_text
from runner.sweep.fork_server import ForkServer
from runner.sweep.pool import Pool
from runner.sweep.requests import Death, Request

HEADERS = {
    "cases": ("case", "op", "dtype", "shape"),
    "suites": ("suite", "cases", "ops"),
    "ops": ("op", "fields", "optional fields"),
    "backends": ("backend", "here"),
    "kernels": ("backend", "kernel", "ops (* where it is the default)", "here"),
}
WIDEST_CELL = {"cases": 54, "ops": 46, "kernels": 34}
SECONDS_TO_ANSWER = 120
Rows = Iterator[tuple[object, ...]]


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner list", description="Show what can be named, and what can run here.")
    parser.add_argument("kind", nargs="?", help=" | ".join(HEADERS))
    parser.add_argument("--config-dir", "-cd", type=path)
    flags = parser.parse_args(words)
    kinds = [one_of("kind of list", flags.kind, tuple(HEADERS))] if flags.kind else list(HEADERS)
    listing = Listing(Library([flags.config_dir] if flags.config_dir else []))
    tables = []
    for kind in kinds:
        rows = [
            [textwrap.fill(plain(cell), WIDEST_CELL.get(kind, 70)) for cell in row] for row in getattr(listing, kind)()
        ]
        tables.append(tabulate(rows, HEADERS[kind], disable_numparse=True))
    print("\n\n".join(tables))
    return 0


class Listing:
    def __init__(self, library: Library) -> None:
        self.library, self.catalogue = library, Catalogue(library)

    def cases(self) -> Rows:
        for name in self.library.names("case"):
            try:
                shape = resolve_case(load_case(self.library, name), {}).shape
                yield name, shape.op, shape.dtype, shape_text(shape.fields())
            except UsageError as error:
                yield name, "", "", first_line(error)

    def suites(self) -> Rows:
        for name in self.library.names("suite"):
            try:
                cases = load_suite(self.library, name).cases
                yield name, len(cases), ", ".join(dict.fromkeys(str(case.fields.get("op")) for case in cases))
            except UsageError as error:
                yield name, "", first_line(error)

    def ops(self) -> Rows:
        for op in op_names():
            fields = dataclasses.fields(shape_class(op))
            required = [field.name for field in fields if field.default is dataclasses.MISSING]
            yield (
                op,
                ", ".join(required),
                ", ".join(field.name for field in fields if field.name not in required),
            )

    def backends(self) -> Rows:
        for name in self.catalogue.backends:
            yield name, self._backend_obstacle(name) or "available"

    def kernels(self) -> Rows:
        for name, config in self.catalogue.backends.items():
            for kernel, obstacle in self._obstacles[name].items():
                ops = [op + "*" * (next(iter(own)) == kernel) for op, own in config.kernels.items() if kernel in own]
                # The reason that a whole backend is out of reach is given once.
                repeated = self._backend_obstacle(name) == obstacle and kernel != next(iter(self._obstacles[name]))
                yield (
                    name,
                    kernel,
                    ", ".join(ops),
                    "available" if not obstacle else "as above" if repeated else obstacle,
                )

    def _backend_obstacle(self, name: str) -> str | None:
        obstacles = list(self._obstacles[name].values())
        return obstacles[0] if obstacles and all(obstacles) else None

    @cached_property
    def _obstacles(self) -> dict[str, dict[str, str | None]]:
        """Backend → kernel → why it cannot run here. Workers find out, as a vendor's import can crash."""
        examples = {op: resolve_case(load_case(Library(), op), {}) for op in op_names()}
        jobs = {
            (name, kernel): Job(examples[op], config.ref, KernelRef(kernel, target, builtin=True))
            for name, config in self.catalogue.backends.items()
            for op, kernels in config.kernels.items()
            for kernel, target in kernels.items()
        }
        found: dict[str, dict[str, str | None]] = {name: {} for name in self.catalogue.backends}
        with contextlib.closing(ForkServer()) as server, Pool(server, 1, SECONDS_TO_ANSWER) as pool:
            for request, answer in pool.map(Request("check", job) for job in jobs.values()):
                obstacle = "Loading it crashes or hangs." if isinstance(answer, Death) else answer
                found[request.job.backend.name][request.job.kernel.name] = obstacle
        return found

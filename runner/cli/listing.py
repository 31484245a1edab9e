"""The list command: what can be named on the command line, and what can run here."""

import contextlib
import textwrap
from collections.abc import Iterator
from functools import cached_property

from tabulate import tabulate

from runner.cli.parser import Parser, path
from runner.config.cases import load_case, op_of, resolve_case
from runner.config.kernels import Catalogue
from runner.config.suites import load_suite
from runner.core.errors import UsageError, first_line
from runner.core.job import Case, Job, KernelRef
from runner.importers.models.model_config import ModelConfig
from runner.ops.files.op_files import names_of_ops, op_named
from runner.ops.files.op_pages import field_names, page, signature
from runner.opspec.op import Op
from runner.reading.case_spec import CaseSpec
from runner.reading.library import Library
from runner.reading.values import one_of
from runner.report.text import plain, shape_text
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

HEADERS = {
    "cases": ("case", "op", "dtype", "shape"),
    "suites": ("suite", "cases", "ops"),
    "models": ("model", "heads", "KV heads", "head size", "hidden", "also"),
    "ops": ("op", "what it computes", "fields; optional fields", "kernel"),
    "backends": ("backend", "here"),
    "kernels": ("backend", "kernel", "ops (* where it is the default)", "here"),
}
WIDEST_CELL = {"cases": 54, "ops": 30, "kernels": 34}
SECONDS_TO_ANSWER = 120
Rows = Iterator[tuple[object, ...]]


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner list", description="Show what can be named, and what can run here.")
    parser.add_argument("kind", nargs="?", help=" | ".join(HEADERS))
    parser.add_argument("name", nargs="?", help="with ops: show this op in full")
    parser.add_argument("--config-dir", "-cd", type=path)
    flags = parser.parse_args(words)
    kinds = [one_of("kind of list", flags.kind, tuple(HEADERS))] if flags.kind else list(HEADERS)
    listing = Listing(Library([flags.config_dir] if flags.config_dir else []))
    if flags.name:
        if kinds != ["ops"]:
            raise UsageError("only `list ops` takes a name.")
        print("\n".join(map(plain, listing.op_page(flags.name))))
        return 0
    print("\n\n".join(_table(kind, getattr(listing, kind)()) for kind in kinds))
    return 0


def _table(kind: str, rows: Rows) -> str:
    cells = [[textwrap.fill(plain(cell), WIDEST_CELL.get(kind, 70)) for cell in row] for row in rows]
    return tabulate(cells, HEADERS[kind], disable_numparse=True)


class Listing:
    def __init__(self, library: Library) -> None:
        self.library, self.catalogue = library, Catalogue(library)

    def cases(self) -> Rows:
        for name in self.library.names("case"):
            try:
                shape = self._case(name).shape
                yield name, shape.op.name, shape.dtype, shape_text(shape.fields())
            except UsageError as error:
                yield name, "", "", first_line(error)

    def suites(self) -> Rows:
        for name in self.library.names("suite"):
            try:
                cases = [entry.case for entry in load_suite(self.library, name) if isinstance(entry.case, CaseSpec)]
                ops = dict.fromkeys(op_of(self.library, case).name for case in cases)
                yield name, len(cases) or "", ", ".join(ops) or "those of +model="
            except UsageError as error:
                yield name, "", first_line(error)

    def models(self) -> Rows:
        for name in self.library.names("model"):
            try:
                model = ModelConfig(self.library, name).dimensions
            except UsageError as error:
                yield name, "", "", "", "", first_line(error)
                continue
            traits = [
                model.window and f"window {model.window}",
                model.latent and f"MLA rank {model.latent.kv_rank}",
                model.experts and f"{model.experts.count} experts of {model.experts.width}",
                model.indexer and "indexer",
            ]
            also = ", ".join(str(trait) for trait in traits if trait)
            yield name, model.heads, model.kv_heads, model.head_dim, model.hidden or "", also

    def _case(self, name: str) -> Case:
        declared = load_case(self.library, name)
        return resolve_case(op_of(self.library, declared), declared)

    def ops(self) -> Rows:
        for op in self._ops.values():
            yield op.name, op.about, field_names(op), signature(op)

    def op_page(self, name: str) -> Iterator[str]:
        op = op_named(self.library, name)
        kernels = {name: list(config.kernels.get(op.name, ())) for name, config in self.catalogue.backends.items()}
        return page(op, {"torch backends": list(op.code.own_kernels())} | kernels)

    def backends(self) -> Rows:
        for name in self.catalogue.backends:
            yield name, self._backend_obstacle(name) or "available"

    def kernels(self) -> Rows:
        for name, config in self.catalogue.backends.items():
            for number, (kernel, obstacle) in enumerate(self._obstacles[name].items()):
                defaults = {
                    op: self._ops[op].code.default_kernel(own)
                    for op, own in config.kernels.items()
                    if kernel in own and op in self._ops
                }
                ops = ", ".join(f"{op}*" if default == kernel else op for op, default in defaults.items())
                # The reason that a whole backend is out of reach is given once.
                repeated = number > 0 and self._backend_obstacle(name) == obstacle
                yield name, kernel, ops, "available" if not obstacle else "as above" if repeated else obstacle

    def _backend_obstacle(self, name: str) -> str | None:
        obstacles = list(self._obstacles[name].values())
        return obstacles[0] if obstacles and all(obstacles) else None

    @cached_property
    def _ops(self) -> dict[str, Op]:
        return {name: op_named(self.library, name) for name in names_of_ops(self.library)}

    @cached_property
    def _obstacles(self) -> dict[str, dict[str, str | None]]:
        """Backend → kernel → why it cannot run here. Workers find out, as a vendor's import can crash."""
        examples: dict[str, Case] = {}
        for name in self.library.names("case"):
            with contextlib.suppress(UsageError):
                case = self._case(name)
                examples[case.shape.op.name] = (
                    examples.get(case.shape.op.name, case) if name != case.shape.op.name else case
                )
        jobs = {
            (name, kernel): Job(examples[op], config.ref, KernelRef(kernel, target, builtin=True))
            for name, config in self.catalogue.backends.items()
            for op, kernels in config.kernels.items()
            for kernel, target in kernels.items()
            if op in examples
        }
        found: dict[str, dict[str, str | None]] = {name: {} for name in self.catalogue.backends}
        with contextlib.closing(ForkServer()) as server, Pool(server, 1, SECONDS_TO_ANSWER) as pool:
            for request, answer in pool.map(Request("check", job) for job in jobs.values()):
                obstacle = "Loading it crashes or hangs." if isinstance(answer, WorkerExit) else answer
                found[request.job.backend.name][request.job.kernel.name] = obstacle
        return found

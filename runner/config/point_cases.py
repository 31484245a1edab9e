"""The cases of a sweep's points: the files' fields, under the suite's matrix, the model and the command line."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from runner.config.cases import load_case, op_of, resolve_case
from runner.config.suites import SuiteEntry, load_suite
from runner.config.sweep_points import SweepPoint, with_keys
from runner.config.variations import SweptKey, choices_of, count_of
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import Case
from runner.importers.models.layer_reader import LayerReader
from runner.importers.models.model_config import ModelConfig
from runner.importers.models.model_suite import ModelWorkload
from runner.importers.models.parts import share_of
from runner.ops.files.field_names import Names, field_meant, meanings
from runner.ops.files.op_files import fields_of_any_op
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.library import Library
from runner.reading.values import dtype_name, listed, whole_number


@dataclass(frozen=True)
class CaseChoice:
    entry: SuiteEntry
    point: SweepPoint  # with what the suite sets
    case: Case
    options: dict[str, Any]  # the suite entry's own
    given: Collection[str]  # the keys and fields that the command line sets


class PointCases:
    def __init__(self, library: Library) -> None:
        self._library, self._layer_reader = library, LayerReader()
        self._load_case = cache(partial(load_case, library))
        self._load_suite = cache(partial(load_suite, library))
        self._load_model = cache(partial(ModelConfig, library, reader=self._layer_reader))
        self._any_fields = cache(partial(fields_of_any_op, library))
        self._asked: dict[str, str] = {}  # fields, each with where it was named
        self._ops: dict[str, Op] = {}
        self._model_is_used: bool | None = None

    def count(self, point: SweepPoint) -> int:
        """Counts a point's cases without making them. A whole model counts as one."""
        return sum(count_of(self._axes(entry, point)) for entry in self._entries(point))

    def of(self, point: SweepPoint) -> Iterator[CaseChoice]:
        self._asked |= dict.fromkeys(point["fields"], "case")
        for entry in self._entries(point):
            self._asked |= {axis.key: axis.where for axis in entry.variations.axes.values() if axis.is_field}
            for keys, layers in choices_of(self._axes(entry, point)):
                own = with_keys(point, keys)
                for declared, case in self._cases(entry.case, own, layers):
                    yield CaseChoice(entry, own, case, dict(declared.options), _given(point, case.shape.op.keys))

    def check_all_was_used(self, hunted_fields: Collection[str]) -> None:
        """Refuses what no case has had a use for. Call it once every point has been seen."""
        self._layer_reader.close()
        valid = tuple(dict.fromkeys(field for op in self._ops.values() for field in op.keys))
        for name, where in self._asked.items():
            if not meanings(name, valid):
                with blaming(where):
                    raise unknown("field", name, valid)
        if strangers := sorted(set(hunted_fields) - set(valid)):
            raise unknown("field", strangers[0], valid, " under hunt")
        if self._model_is_used is False:
            raise UsageError("a model sets nothing in these cases. For its matrix products, use +suite=model.")

    def _entries(self, point: SweepPoint) -> list[SuiteEntry]:
        found = []
        if isinstance(point["case"], dict):
            found.append(SuiteEntry(CaseSpec(None, (Layer(point["case"], "case"),))))
        elif point["case"] is not None:
            found.append(SuiteEntry(self._load_case(str(point["case"]))))
        if point["suite"] is not None:
            found += self._load_suite(str(point["suite"]), tuple(map(str, listed(point["ignore_columns"] or None))))
        if not found and not {"op", "reference"} & point["fields"].keys():
            raise UsageError("no case is given: add +case=NAME or +suite=NAME. `list` shows them, --help says more.")
        return found or [SuiteEntry(CaseSpec(None, ()))]

    def _axes(self, entry: SuiteEntry, point: SweepPoint) -> list[SweptKey]:
        if not entry.variations.axes:
            return []
        if isinstance(entry.case, ModelWorkload) or "op" in entry.variations.axes:
            given = {field for name in point["fields"] for field in meanings(name, self._any_fields())} | point["given"]
            return [axis for name, axis in entry.variations.axes.items() if name not in given]
        fields = op_of(self._library, entry.case, [Layer(point["fields"], "case")]).keys
        return entry.variations.open_axes(_given(point, fields), fields)

    def _cases(
        self, source: CaseSpec | ModelWorkload, point: SweepPoint, swept: list[Layer]
    ) -> Iterator[tuple[CaseSpec, Case]]:
        model, tp, ep = self._model(point)
        last = [Layer(point["fields"], "case")]
        last += [] if point["dtype"] is None else [Layer({"dtype": dtype_name(point["dtype"])}, "dtype")]
        if isinstance(source, CaseSpec):
            found = [(source, self._resolved(source, swept, model, (tp, ep), last, "model" in point["given"]))]
        elif model is None:
            raise UsageError("this suite needs a model, as in +model=qwen3_8b. `list models` shows them.")
        else:
            self._model_is_used, impossible = True, None
            try:
                share = share_of(model.parts, model.name, tp, ep)
            except ImpossibleShape as error:
                share, impossible = model.parts, str(error)
            cases = source.cases(model.name, share, model.longest)
            found = [(each, self._resolved(each, swept, None, (tp, ep), last)) for each in cases]
            found = [(each, replace(case, impossible=impossible or case.impossible)) for each, case in found]
        for declared, case in found:
            yield declared, replace(case, model=model.name, tp=tp, ep=ep if ep > 1 else None) if model else case

    def _model(self, point: SweepPoint) -> tuple[ModelConfig | None, int, int]:
        given = {key: whole_number(key, point[key], 1) for key in ("tp", "ep") if point[key] is not None}
        if point["model"] is None:
            if given:
                raise UsageError(f"{next(iter(given))}= splits a model: add +model=NAME.")
            return None, 1, 1
        return self._load_model(str(point["model"])), given.get("tp", 1), given.get("ep", 1)

    def _resolved(
        self,
        declared: CaseSpec,
        swept: list[Layer],
        model: ModelConfig | None,
        devices: tuple[int, int],
        last: list[Layer],
        model_wins: bool = False,
    ) -> Case:
        op = op_of(self._library, declared, [*swept, *last])
        self._ops[op.digest], impossible = op, None
        if model:
            try:
                fields = model.fields_for(op, *devices)
            except ImpossibleShape as error:
                fields, impossible = {}, str(error)
            self._model_is_used = bool(self._model_is_used or fields or impossible)
            swept = [*swept, Layer(fields, model.name)] if model_wins else [Layer(fields, model.name), *swept]
        try:
            case = resolve_case(op, declared, [*swept, *last])
        except UsageError as error:
            raise UsageError(f"{impossible}.") if impossible else error from None
        # Only swept values, a model, a trace and a problem make a row that is merely unsupported. A file must be right.
        if (
            case.impossible
            and not (declared.occurrence.calls or declared.is_imported)
            and _impossible_as_declared(op, declared) == case.impossible
        ):
            raise UsageError(f"{declared.origin}: {case.impossible}.")
        return replace(case, impossible=impossible) if impossible else case


def _given(point: SweepPoint, fields: Names) -> set[str]:
    return point["given"] | {field for name in point["fields"] if (field := field_meant(name, fields))}


def _impossible_as_declared(op: Op, declared: CaseSpec) -> str | None:
    try:
        return resolve_case(op, declared).impossible
    except UsageError:  # the command line supplies what the file lacks
        return None

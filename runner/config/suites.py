"""Suite files: cases, and what to run them with."""

import contextlib
import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.benchmarks.formats import is_set, problem_cases
from runner.config.cases import load_case
from runner.config.job_settings import job_settings
from runner.config.kernels import Catalogue
from runner.config.keys import SUITE_KEYS
from runner.config.sweep_points import make_point
from runner.config.variations import PLURALS, Variations, beside, take_variations
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import REVISION, Occurrence
from runner.importers.models.model_config import find_model
from runner.importers.models.model_suite import ModelWorkload
from runner.importers.sheets.sheet_suite import read_sheet
from runner.importers.traces.trace_suite import read_trace
from runner.ops.files.field_names import Names, squeezed
from runner.ops.files.op_files import fields_of_any_op, op_named
from runner.opspec.op import Op
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.files import place, read_yaml
from runner.reading.library import SHEETS, TRACES, Library
from runner.reading.values import dtype_name, option_value, whole_number

KEYS = ("cases", "matrix", "exclude", *PLURALS, *SUITE_KEYS, "whole_model")


@dataclass(frozen=True)
class SuiteEntry:
    case: CaseSpec | ModelWorkload
    variations: Variations = field(default_factory=Variations)
    baselines: Mapping[str, str] = field(default_factory=dict)  # by backend


def load_suite(library: Library, reference: str, ignored_columns: Names = ()) -> list[SuiteEntry]:
    if reference not in ("", *library.names("suite")) and is_set(path := Path(os.path.expanduser(reference))):
        return [SuiteEntry(case) for case in problem_cases(path)]
    _, path = library.find("suite", reference)
    fields = fields_of_any_op(library)
    if path.suffix.lower() in SHEETS + TRACES:
        return [SuiteEntry(case) for case in _listed_in(path, fields, ignored_columns)]
    content = read_yaml(path)
    content = content if isinstance(content, dict) else {"cases": content}
    if "op" in content or "reference" in content:
        raise UsageError(f"{path} is one case, not a list of them: use +case=.")
    for key in content:
        if key not in KEYS:
            raise UsageError(f"{place(path, content, key)}: {unknown('key', key, KEYS)}")
    fields += _own_fields(library, path, content.get("cases"))
    shared, baselines = take_variations(content, path, fields, top=True), _baselines(library, path, content)
    listed = content.get("cases") or ([{}] if "op" in shared.axes else [])
    cases = []
    for number, entry in enumerate(listed if isinstance(listed, list) else [listed], start=1):
        cases += _entry(library, path, number, entry, fields, ignored_columns)
    if "whole_model" in content:
        with blaming(place(path, content, "whole_model")):
            cases.append((ModelWorkload.of(content["whole_model"]), Variations()))
    if not cases:
        raise UsageError(f"{path} lists no cases.")
    entries = [SuiteEntry(case, (shared | own).with_backends(), baselines) for case, own in cases]
    _check_values(library, entries)
    return entries


def _listed_in(path: Path, fields: Names, ignored_columns: Names) -> list[CaseSpec]:
    return read_sheet(path, fields, ignored_columns) if path.suffix.lower() in SHEETS else read_trace(path)


def _own_fields(library: Library, path: Path, entries: Any) -> Names:
    """Lists the fields of the entries that have their own reference. A wrong entry gets its message later."""
    found: list[str] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        own = entry if isinstance(entry, dict) else {"case": entry}
        with contextlib.suppress(UsageError):
            layers = load_case(library, str(own["case"]), path.parent).layers if "case" in own else ()
            found += [key for layer in layers if isinstance(op := layer.fields.get("op"), Op) for key in op.fields]
            keys = [key for fields in (*(layer.fields for layer in layers), own) for key in fields]
            found += (
                [key for key in keys if key not in (*KEYS, "case", "options", "calls")] if "reference" in keys else []
            )
    return tuple(dict.fromkeys(found))


def _baselines(library: Library, path: Path, content: dict[Any, Any]) -> dict[str, str]:
    given = content.get("baseline") or {}
    if isinstance(given, list):
        raise UsageError(
            f"{place(path, content, 'baseline')}: baseline is one kernel. To sweep it, put it under matrix."
        )
    by_backend = given if isinstance(given, dict) else dict.fromkeys(library.names("backend"), given)
    for backend in by_backend.keys() - library.names("backend").keys():
        with blaming(place(path, content, "baseline")):
            raise unknown("backend", backend, library.names("backend"))
    return {backend: beside(path, "baseline", str(kernel)) for backend, kernel in by_backend.items()}


def _check_values(library: Library, entries: list[SuiteEntry]) -> None:
    """Checks values while their line is known. Without this, a misspelt exclusion would silently match nothing."""
    catalogue, cases = Catalogue(library), [entry.case for entry in entries if isinstance(entry.case, CaseSpec)]
    swept = {axis.where + axis.key: axis for entry in entries for axis in entry.variations.axes.values()}
    excluded = {
        axis.where + axis.key: axis for entry in entries for each in entry.variations.exclusions for axis in each
    }
    options = {f"options.{name}" for case in cases for name in case.options} | {axis.key for axis in swept.values()}

    def kernel(value: Any) -> None:
        if isinstance(value, dict):
            for backend, names in value.items():
                catalogue.backend(backend)
                for name in names:
                    kernel(name)
        elif not os.path.isdir(str(value)) and not str(value).startswith(REVISION):
            catalogue.kernel(value, next(iter(catalogue.backends.values())), None)

    def case(value: Any) -> None:
        if len(cases) == len(entries) and str(value) not in (names := [str(each.name) for each in cases]):
            raise unknown("case", value, names)

    checks: dict[str, Callable[[Any], object]] = {
        "backend": lambda value: catalogue.backend(str(value)),
        "dtype": dtype_name,
        "kernel": kernel,
        "baseline": kernel,
        "case": case,
        "op": lambda value: op_named(library, str(value)),
        "model": lambda value: str(value).startswith("hf:") or find_model(library, str(value)),
        "tp": lambda value: whole_number("tp", value, 1),
        "ep": lambda value: whole_number("ep", value, 1),
    }
    for axis in (*swept.values(), *excluded.values()):
        with blaming(axis.where):
            if axis.key.startswith("options.") and axis.key not in options:
                raise unknown("option", axis.key, sorted(key for key in options if key.startswith("options.")))
            for value in (value for value in axis.values if value is not None):
                if axis.key in checks:
                    checks[axis.key](value)
                elif axis.key in SUITE_KEYS:
                    job_settings(make_point({axis.key: value}, ()), library)


def _entry(
    library: Library, path: Path, number: int, entry: Any, fields: Names, ignored_columns: Names
) -> list[tuple[CaseSpec | ModelWorkload, Variations]]:
    """An entry is a case's name or path, a sheet's path, or fields that override the case named by `case:`."""
    if not isinstance(entry, dict):
        with blaming(f"{path}, entry {number}"):
            if entry is None or isinstance(entry, list):
                raise UsageError("an entry is a case's name, a path, or a mapping of fields.")
            if str(entry) not in ("", *library.names("case")) and is_set(path.parent / str(entry)):
                return [(case, Variations()) for case in problem_cases(path.parent / str(entry))]
            if Path(str(entry)).suffix.lower() in SHEETS + TRACES:
                _, sheet = library.find("suite", str(entry), path.parent)
                return [(case, Variations()) for case in _listed_in(sheet, fields, ignored_columns)]
            return [(load_case(library, str(entry), path.parent), Variations())]
    own = copy.copy(entry)  # a YAML alias may refer to the same mapping
    variations = take_variations(own, path, fields, top=False)
    with blaming(place(path, own, "case")):
        base = load_case(library, str(own.pop("case")), path.parent) if "case" in own else None
    options = own.pop("options", None) or {}
    if not isinstance(options, dict):
        raise UsageError(f"{place(path, own, 'options')}: options must be a mapping.")
    options = {key: option_value(value) for key, value in options.items()}
    name = next((value for key, value in own.items() if squeezed(key) == "name"), None)
    name = (base.name if base else f"{path.stem}_{number}") if name is None else name
    with blaming(place(path, own, "calls")):
        calls = whole_number("calls", own.pop("calls"), 1) if "calls" in own and "calls" not in fields else None
    layers = (*(base.layers if base else ()), Layer(own, str(path), folder=path.parent))
    return [(CaseSpec(str(name), layers, options=options, occurrence=Occurrence(calls)), variations)]

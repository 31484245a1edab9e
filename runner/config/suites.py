"""Suite files: lists of cases."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.config.cases import Declared, load_case
from runner.config.library import Library, read_yaml
from runner.errors import UsageError, blaming, unknown

KEYS = ("cases", "baseline")


@dataclass(frozen=True)
class Suite:
    cases: tuple[Declared, ...]


def load_suite(library: Library, reference: str) -> Suite:
    _, path = library.find("suite", reference)
    content = read_yaml(path)
    content = content if isinstance(content, dict) else {"cases": content}
    if "op" in content:
        raise UsageError(f"{path} is one case, not a list of them: use +case=.")
    for key in content:
        if key not in KEYS:
            raise unknown("key", key, KEYS, f" in {path}")
    entries = content.get("cases")
    if not isinstance(entries, list) or not entries:
        raise UsageError(f"{path} lists no cases.")
    baselines = content.get("baseline") or {}
    if not isinstance(baselines, dict):
        raise UsageError(f"{path}: baseline must give a kernel for each backend, as in {{cuda: flash_attn}}.")
    for backend in baselines:
        if backend not in library.names("backend"):
            raise unknown("backend", backend, library.names("backend"), f" in {path}")
    cases = (_entry(library, path, number, entry) for number, entry in enumerate(entries, start=1))
    return Suite(tuple(replace(case, baselines=baselines) for case in cases))


def _entry(library: Library, path: Path, number: int, entry: Any) -> Declared:
    """A case's name or path; or fields, over those of the case that `case:` names."""
    origin = f"{path}, entry {number}"
    with blaming(origin):
        if not isinstance(entry, dict):
            return load_case(library, str(entry), path.parent)
        fields = dict(entry)
        base = load_case(library, str(fields.pop("case")), path.parent) if "case" in fields else None
        options = fields.pop("options", {})
        if not isinstance(options, dict):
            raise UsageError("options must be a mapping.")
    name = fields.pop("name", None) or (base.name if base else f"{path.stem}_{number}")
    return Declared(str(name), {**(base.fields if base else {}), **fields}, origin, options=options)

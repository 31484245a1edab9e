"""Imports the Python inside a definition or a solution in JSON. Repro scripts use it too."""

import hashlib
import json
import os
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from runner.standalone.by_position import by_position
from runner.standalone.importing import import_source


def json_kernel(source: str, name: str, names: list[str]) -> Callable[..., Any]:
    return by_position(attrgetter(name)(import_source(unpacked(Path(source)))), names)


def unpacked(path: Path) -> str:
    """Writes the sources into a cache, and gives the main one. Triton needs its source in a real file."""
    content = json.loads(path.read_bytes())
    main = content["spec"]["entry_point"].rpartition("::")[0] if "spec" in content else "definition_reference.py"
    listed = content["sources"] if "spec" in content else [{"path": main, "content": content["reference"]}]
    beside = {each["path"]: path.parent / each["path"] for each in listed if not each.get("content")}
    files = {each["path"]: (each.get("content") or "").encode() for each in listed}
    files |= {name: file.read_bytes() for name, file in beside.items() if file.is_file()}
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shape-matrix", "sources")
    folder = cache / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, text in files.items():
        if not (file := folder / name).is_file() or file.read_bytes() != text:
            file.parent.mkdir(parents=True, exist_ok=True)
            (partial := file.with_name(f"{file.name}.{os.getpid()}")).write_bytes(text)
            partial.replace(file)
    return str(folder / main)

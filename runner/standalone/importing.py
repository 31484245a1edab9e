"""Imports what `file.py:name` or `module:name` names. Repro scripts use it too."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_source(source: str) -> ModuleType:
    # Cached bytecode is matched by size and second, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    path = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py").absolute()
    # The folder of one of our own ops must stay off the search path, or its modules would hide the user's.
    is_ours = source.partition(".")[0] == __name__.partition(".")[0]
    if not source.endswith(".py") and (is_ours or not path.is_file()):
        return importlib.import_module(source)
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    top = path
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    is_taken = top.name in sys.modules and [*getattr(sys.modules[top.name], "__path__", ())][:1] != [str(top)]
    if top != path and top.name.isidentifier() and not is_taken:
        # As part of its package, so that relative imports work.
        sys.path[:] = dict.fromkeys([str(top.parent), *sys.path])
        parts = path.relative_to(top.parent).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = path.stem
    if not name.isidentifier() or (name in sys.modules and getattr(sys.modules[name], "__file__", "") != str(path)):
        name = f"kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            sys.modules.pop(name, None)  # or its next function would be taken from half a module
            raise
    return sys.modules[name]

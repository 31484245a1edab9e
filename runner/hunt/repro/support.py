"""Copies the modules that a script shares with this project into a package beside it, so that it needs none of ours."""

import importlib.util
import re
from pathlib import Path
from typing import Any

PACKAGE = "support"
# By this a script finds the package, even under `python -I`.
FINDING = "sys.path.insert(0, str(Path(__file__).parent))\n"
_OURS = re.compile(r"^(\s*from )((?:runner|backends)[\w.]*)( import )(\([^)]*\)|.*)", re.MULTILINE)
# A module may also import its neighbours only when they are needed.
_NEIGHBOUR = re.compile(r"\{__package__\}\.(\w+)")


def _copy_of(module: str) -> str:
    return f"{PACKAGE}.{re.sub('^runner', 'checks', module)}"


class Support:
    def __init__(self, beside: Path) -> None:
        self._folder = beside.parent / PACKAGE
        self._copied: set[str] = set()

    def importing(self, *members: Any) -> str:
        """Writes the statement that imports these members of one module, each given as itself or as module:name."""
        names = [each.split(":") if isinstance(each, str) else (each.__module__, each.__name__) for each in members]
        first = "" if self._copied else FINDING
        self._copy(names[0][0])
        return first + f"from {_copy_of(names[0][0])} import {', '.join(name for _, name in names)}"

    def _copy(self, module: str) -> None:
        spec = importlib.util.find_spec(module)
        if module in self._copied or not spec or not spec.origin:
            return
        self._copied.add(module)
        source, is_package = Path(spec.origin).read_text(encoding="utf-8"), bool(spec.submodule_search_locations)
        if not is_package:  # a package's own imports are not needed
            path = self._folder.parent.joinpath(*_copy_of(module).split(".")).with_suffix(".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                _OURS.sub(lambda line: line[1] + _copy_of(line[2]) + line[3] + line[4], source), encoding="utf-8"
            )
            (self._folder / "__init__.py").touch()
            for _, origin, _, names in _OURS.findall(source):
                self._copy_from(origin, re.findall(r"\w+", names))
            self._copy_from(module.rpartition(".")[0], _NEIGHBOUR.findall(source))

    def _copy_from(self, origin: str, names: list[str]) -> None:
        spec = importlib.util.find_spec(origin)
        for module in [f"{origin}.{name}" for name in names] if spec and spec.submodule_search_locations else [origin]:
            self._copy(module)

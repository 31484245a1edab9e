"""The ops that a run can name: the bundled ones, and those in users' config folders."""

import importlib
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.core.errors import UsageError, blaming, describe
from runner.core.host import BUNDLED
from runner.ops.files.kinds import PlainReference
from runner.ops.files.op_description import described_op
from runner.ops.files.own_reference import FUNCTION_KEYS, located
from runner.ops.files.shape_class import ShapeClass, op_of_class
from runner.opspec.op import Op
from runner.reading.files import DEEPEST, read_yaml
from runner.reading.library import Library
from runner.reading.values import listed, mapping, one_of

# An op adds its own entries to those of the files in its `like` list. Its other keys replace theirs.
MERGED = ("fields", "derived", "arguments", "hunt", "outputs", "probes")


def names_of_ops(library: Library) -> tuple[str, ...]:
    """A file whose name starts with _ is only a part for others to use."""
    return tuple(name for name in library.names("op") if not name.startswith("_"))


@lru_cache(256)
def op_named(library: Library, given: str) -> Op:
    name = one_of("op", given, names_of_ops(library))
    path = library.names("op")[name]
    content, files = _with_parts(library, path, 0)
    with blaming(path):
        if "_target_" in content:
            return _op_of_target(name, str(content["_target_"]), files)
        if not content.get("inputs") or not (content.get("module") or content.get("reference")):
            raise UsageError(
                "an op needs inputs and a reference or a module, or must name the shape's class in _target_."
            )
        folder = library.folder_of(path)
        content |= {key: located(key, content.get(key), folder or path.parent) for key in FUNCTION_KEYS}
        # A worker notes the files of users that it loads, but not this package's own.
        module = content.get("module") or content["reference"].rpartition(":")[0]
        bundled = Path(__file__).parents[3] / f"{module.replace('.', '/')}.py"
        op = described_op(name, content, (*files, str(bundled)) if bundled.is_file() else files)
        return replace(op, code=replace(op.code, is_bundled=not folder)) if isinstance(op.code, PlainReference) else op


def fields_of_any_op(library: Library) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for name in names_of_ops(library) for key in op_named(library, name).keys))


def kernels_of_op(library: Library, name: str) -> list[tuple[str, dict[str, str]]]:
    """Lists backends, each with some of its kernels.

    A user's op also gets those of the bundled op that it replaces, unless that has a plain reference. Such names are
    common, and the user's op may mean something else.
    """
    bundled = (
        path for path in (BUNDLED / "op").glob(f"{name}.yaml") if "reference" not in read_extension(library, path)
    )
    paths = dict.fromkeys([library.names("op")[name], *bundled])
    tables = [item for path in paths for item in read_extension(library, path)["kernels"].items()]
    return [(backend.strip(), kernels) for backends, kernels in tables for backend in backends.split(",")]


@lru_cache(256)
def read_extension(library: Library, path: Path) -> dict[str, Any]:
    """Reads an op's or a backend's file. The modules that a user's file names may lie in its config folder."""
    content = read_yaml(path)
    with blaming(path):
        content = mapping(content)
        with blaming("kernels"):
            kernels = {key: mapping(names) for key, names in mapping(content.get("kernels")).items()}
    if (folder := library.folder_of(path)) and str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    return content | {"kernels": kernels}


def _with_parts(library: Library, path: Path, depth: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    if depth > DEEPEST:
        raise UsageError(f"{path} is like itself, or like others through more than {DEEPEST} files.")
    own, files = read_extension(library, path), [str(path.absolute())]
    with blaming(path):
        parts = [library.find("op", str(name), path.parent)[1] for name in listed(own.get("like"))]
    merged: dict[str, Any] = {}
    for content, more_files in [*(_with_parts(library, part, depth + 1) for part in parts), (own, ())]:
        with blaming(path):
            # With a plain reference, `outputs` only lists names.
            keys = [key for key in MERGED if key != "outputs" or not (merged | content).get("reference")]
            joined: dict[str, Any] = {key: merged.get(key, {}) | mapping(content.get(key)) for key in keys}
            inputs = mapping(content.get("inputs"))
        # The op's own inputs come first, as a kernel lists them.
        joined["inputs"] = inputs | merged.get("inputs", {}) | inputs
        merged |= content | joined | {"requires": merged.get("requires", []) + listed(content.get("requires"))}
        files += more_files
    return merged, tuple(files)


def _import_without_cache(module: str) -> ModuleType:
    """Cached bytecode is matched by size and second, so it could outlive a quick edit."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(module)
    finally:
        sys.dont_write_bytecode = before


def _op_of_target(name: str, target: str, files: tuple[str, ...]) -> Op:
    module, _, attribute = target.rpartition(".")
    try:
        found = getattr(_import_without_cache(module), attribute)
    except Exception as error:
        raise UsageError(f"cannot load its _target_ ({describe(error)}).") from error
    if not (isinstance(found, type) and issubclass(found, ShapeClass) and getattr(found, "op", None) == name):
        raise UsageError(f"_target_ must be a subclass of runner.extend.Shape whose op is '{name}'.")
    if "__dataclass_fields__" not in vars(found):
        raise UsageError(f"{attribute} needs the decorator @dataclass(frozen=True, kw_only=True).")
    if found.__abstractmethods__:
        raise UsageError(f"{attribute} lacks the method {min(found.__abstractmethods__)}.")
    return op_of_class(found, (*files, str(sys.modules[found.__module__].__file__)))

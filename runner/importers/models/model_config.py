"""Finds a model's config, in Hugging Face's format, and reads it. No code that the config names is ever run."""

import logging
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.core.errors import UsageError, blaming, describe
from runner.importers.models.config_keys import ConfigKeys
from runner.importers.models.key_parts import KNOWN, attention_part, main_parts, parts_from_keys
from runner.importers.models.layer_reader import LayerReader
from runner.importers.models.model import Model
from runner.importers.models.parts import ModelPart, Parts, without_doubts
from runner.importers.models.quantisation import quantised
from runner.importers.models.single_case import fields_for
from runner.ops.files.field_names import squeezed
from runner.opspec.op import Op
from runner.reading.files import existing_file, read_json, read_yaml
from runner.reading.library import YAML, Library

_log = logging.getLogger(__name__)

QUANTISATION_FILE = "hf_quant_config.json"


class ModelConfig:
    def __init__(self, library: Library, reference: str, reader: LayerReader | None = None) -> None:
        self.name, path = find_model(library, reference)
        self._reference, self._path = reference, path
        self._origin, self._reader = reference if reference.startswith("hf:") else path, reader or LayerReader()
        self._values = read_yaml(path) if path.suffix.lower() in YAML else read_json(path)
        with blaming(self._origin):
            if not isinstance(self._values, dict):
                raise UsageError("a model's config must be a mapping.")
            self._keys = ConfigKeys(self._values)
            self._keys.layers()
            self.longest = self._keys.longest()

    @cached_property
    def parts(self) -> Parts:
        """Gives all that a suite makes cases of, in the checkpoint's formats."""
        found = self._from_code
        if isinstance(found, str):
            try:
                found = parts_from_keys(self.dimensions, found)
            except UsageError as error:
                raise UsageError(f"{error} Its own code was not asked, as {found}.") from error
        found = without_doubts(quantised(found, self._values, self._quantisation_beside()))
        if not found.parts:
            raise UsageError(f"{self._origin}: no case can be made of it, as it has {found.left_out[0]}.")
        return found

    def fields_for(self, op: Op, tp: int, ep: int) -> dict[str, Any]:
        return fields_for(op, self.name, lambda: self._parts_for_one_case, tp, ep)

    @cached_property
    def _parts_for_one_case(self) -> list[ModelPart]:
        # The keys of a known family give what its code does, without the seconds that transformers takes to load.
        if self._values.get("model_type") not in KNOWN and not isinstance(found := self._from_code, str):
            return found.parts
        if unread := self.dimensions.unread:
            _log.warning(f"{self._origin}: {', '.join(unread)} may bear on the shapes, but is not read.")
        return main_parts(self.dimensions)

    @cached_property
    def _from_code(self) -> Parts | str:
        """Gives the parts that the model's own code builds, or says why that cannot be asked."""
        if isinstance(found := self._reader.read(self._values), str):
            return found
        parts = [
            each if each.fields else replace(each, fields=attention_part(self.dimensions).fields)
            for each in found.parts
        ]
        return Parts(parts, found.left_out)

    @cached_property
    def dimensions(self) -> Model:
        with blaming(self._origin):
            return self._keys.model(self.name)

    def _quantisation_beside(self) -> object:
        if self._reference.startswith("hf:"):
            path = _download(self._reference.removeprefix("hf:"), QUANTISATION_FILE)
        else:
            # Where configs lie in one folder, each has the model's name before the usual one.
            path = self._path.with_name(self._path.name.removesuffix("config.json") + QUANTISATION_FILE)
        return read_json(path) if os.path.isfile(path) else None


def find_model(library: Library, reference: str) -> tuple[str, Path]:
    if reference.startswith("hf:"):
        return reference.removeprefix("hf:"), _download(reference.removeprefix("hf:"))
    path, names = Path(os.path.expanduser(reference)), library.names("model")
    if reference not in names and os.path.isdir(path):
        path = existing_file("model config", path / "config.json")
    else:
        alike = {squeezed(name): name for name in names if not os.path.exists(path)}
        name, path = library.find("model", alike.get(squeezed(reference), reference))
        if path.name != "config.json":
            return name, path
    folder = Path(os.path.abspath(path)).parent
    if folder.parent.name == "snapshots":  # in the hub's cache
        return folder.parent.parent.name.removeprefix("models--").replace("--", "/"), path
    return folder.name, path


def _download(repository: str, file: str = "config.json") -> Path:
    """Fetches a model's file. For any but the config, it may give a path at which there is none."""
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError
    except ImportError as error:
        raise UsageError("+model=hf: needs huggingface_hub: install shape-matrix with its extra [hf].") from error
    name, _, revision = repository.partition("@")
    try:
        return Path(hf_hub_download(name, file, revision=revision or None))
    except Exception as error:
        if isinstance(error, EntryNotFoundError) and file != "config.json":
            return Path()
        raise UsageError(f"cannot get the {file} of hf:{repository} ({describe(error)}).") from error

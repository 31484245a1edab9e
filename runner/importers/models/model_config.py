"""Finds a model's config, in Hugging Face's format, and reads it. No code that the config names is ever run."""

import logging
import os
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from runner.core.errors import UsageError, blaming, describe
from runner.importers.models.config_keys import ConfigKeys
from runner.importers.models.key_parts import attention_part, parts_from_keys
from runner.importers.models.layer_reader import LayerReader
from runner.importers.models.model import Model
from runner.importers.models.parts import Parts
from runner.importers.models.quantisation import quantised
from runner.ops.files.field_names import squeezed
from runner.reading.files import existing_file, read_json, read_yaml
from runner.reading.library import YAML, Library

_log = logging.getLogger(__name__)


class ModelConfig:
    def __init__(self, library: Library, reference: str, reader: LayerReader | None = None) -> None:
        self.name, path = find_model(library, reference)
        self._origin, self._reader = reference if reference.startswith("hf:") else path, reader or LayerReader()
        self._values = read_yaml(path) if path.suffix.lower() in YAML else read_json(path)
        with blaming(self._origin):
            if not isinstance(self._values, dict):
                raise UsageError("a model's config must be a mapping.")
            self._keys = ConfigKeys(self._values)
            self._keys.layers()
            self.longest = self._keys.longest()

    @cached_property
    def dimensions(self) -> Model:
        with blaming(self._origin):
            model = self._keys.model(self.name)
        if model.unread:
            _log.warning(f"{self._origin}: {', '.join(model.unread)} may bear on the shapes, but is not read.")
        return model

    @cached_property
    def parts(self) -> Parts:
        found = self._reader.read(self._values)
        if isinstance(found, str):
            try:
                found = parts_from_keys(self.dimensions, found)
            except UsageError as error:
                raise UsageError(f"{error} Its own code was not asked, as {found}.") from error
        parts = [
            replace(part, fields=attention_part(self.dimensions).fields) if not part.fields else part
            for part in found.parts
        ]
        return quantised(Parts(parts, found.left_out), self._values)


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


def _download(repository: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise UsageError("+model=hf: needs huggingface_hub: install shape-matrix with its extra [hf].") from error
    name, _, revision = repository.partition("@")
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision or None))
    except Exception as error:
        raise UsageError(f"cannot get the config.json of hf:{repository} ({describe(error)}).") from error

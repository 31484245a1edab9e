"""Asks a process of its own for a model's parts, so that this one imports neither torch nor transformers."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
from typing import Any

import msgspec

from runner.importers.models.parts import Parts

PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from runner.importers.models.layers import serve; serve()"


class LayerReader:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, values: dict[str, Any]) -> Parts | str:
        """Gives a model's parts, or says why they cannot be read."""
        if "model_type" not in values:
            return "the config has no model_type"
        if not importlib.util.find_spec("transformers"):
            return "transformers is not installed (it is in the extra [hf])"
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
        )
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(values).encode() + b"\n")
            self._process.stdin.flush()
            if answer := self._process.stdout.readline():
                return msgspec.json.decode(answer, type=Parts | str)
        self.close()
        return "transformers failed to load, crashed, or took too long to build it"

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    __del__ = close

"""Kernels after public bug reports, and right ones. They were model-written without a look at our checks."""

from pathlib import Path

import yaml

ENTRIES = yaml.safe_load(Path(__file__).with_name("cases.yaml").read_text())

"""Turns a template and its data into a script."""

import textwrap
from pathlib import Path
from typing import Any

import jinja2
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# The data goes into a file beside the script, unless the script stays within so many lines with it.
MOST_LINES = 60
MOST_INLINE_NUMBERS = 500
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["repr"] = repr


def write_script(script: Path, template: str, values: dict[str, Any], data: Any) -> None:
    def text(literal: str | None) -> str:
        return _TEMPLATES.get_template(template).render(
            values, literal=literal, data_file=script.with_suffix(".pt").name
        )

    is_small = sum(each.numel() for each in tree_leaves(data) if isinstance(each, Tensor)) <= MOST_INLINE_NUMBERS
    source = text(_literal(data, 0) if is_small else None)
    if not is_small or source.count("\n") > MOST_LINES:
        torch.save(data, script.with_suffix(".pt"))
        source = text(None)
    script.write_text(source, encoding="utf-8")


def _literal(data: Any, indent: int) -> str:
    """Writes Python source, with enough digits that each number comes back exactly."""
    inner = " " * (indent + 4)
    if isinstance(data, Tensor):
        digits, numbers = {1: 5, 2: 5, 4: 9, 8: 17}[data.element_size()], data.flatten().tolist()
        text = ", ".join(f"{each:.{digits}g}" if data.is_floating_point() else str(int(each)) for each in numbers)
        text = f"tensor({list(data.shape)}, {data.dtype}, [{text}])"
        return textwrap.fill(text, 116, subsequent_indent=inner, break_on_hyphens=False)
    if isinstance(data, dict) and data:
        lines = [f"{inner}{key!r}: {_literal(item, indent + 4)},\n" for key, item in data.items() if item is not None]
        return f"{{\n{''.join(lines)}{' ' * indent}}}"
    return f"[{', '.join(_literal(item, indent) for item in data)}]" if isinstance(data, list) else repr(data)

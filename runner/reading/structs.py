"""Checks a mapping from a user's file against the struct that declares its keys."""

import re
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from runner.core.errors import UsageError
from runner.reading.values import mapping, plain_data

Kind = TypeVar("Kind", bound=Struct)

# YAML reads a name such as 128 as a number.
Text = str | int | float
Texts = Text | list[Text]
Positive = Annotated[float, Meta(gt=0, le=1e60)]


def meaning(words: str) -> Meta:
    """Gives a key its meaning, for the manual."""
    return Meta(description=words)


def as_struct(kind: type[Kind], content: Any) -> Kind:
    """An empty value counts as absent, unless the key tells the two apart by msgspec.UNSET."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    given = mapping(content, fields)
    given = {key: value for key, value in given.items() if value is not None or fields[key].default is msgspec.UNSET}
    try:
        return msgspec.convert(plain_data(given), kind, strict=False)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$.")
        what = re.sub("^Object missing required field `(.*)`", r"it needs the key \1", what).replace(
            "Expected", "expected"
        )
        raise UsageError(f"{where.rstrip('`')}: {what}." if where else f"{what}.") from error


def key_table(kind: type[Struct], title: str) -> str:
    """Writes the manual's table of the struct's keys."""
    rows = [(title, "Meaning"), ("---", "---")]
    rows += [(f"`{field.name}`", get_args(field.type)[-1].description) for field in msgspec.structs.fields(kind)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)

"""Reads numbers as people write them, and refuses a number that could mean two things.

Refused are: 8.192 as a whole number; 8,000 in a sheet with semicolons or decimal commas; 1,250 as a fraction in any
other sheet; 1.05E+06 as a whole number, which a spreadsheet may have rounded; and 128,256 where a list could stand,
unless it is a multiple of 1024 or 1000. In a cell, a list of three or more entries needs no brackets.
"""

import re
from decimal import Decimal

_SUFFIXES = {"": 1, "k": 2**10, "m": 2**20}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.\s'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]0{1,2})?")  # noqa: RUF001
_PLAIN = re.compile(r"([-+]?\d[\d_]{0,30}(?:[.,]\d{1,30})?)(?:\s?([km])|e\+?(\d{1,2}))?", re.IGNORECASE)
_THREE_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Ambiguous(ValueError):
    """The text has two readings. The message says how to write it instead."""


class WrittenFloat(float):
    """A float that keeps its text, because 8.000 may mean eight thousand."""

    text: str

    def __new__(cls, value: float, text: str = "") -> "WrittenFloat":
        made = super().__new__(cls, value)
        made.text = text
        return made


class DecimalComma(str):
    """A cell of a sheet in which a comma may be a decimal comma."""


def whole(text: str) -> int | None:
    """None if the text is not a whole number."""
    comma_may_be_decimal, text = isinstance(text, DecimalComma), text.strip()
    if _THREE_DECIMALS.fullmatch(text) and ("." in text or (comma_may_be_decimal and text.endswith(",000"))):
        raise Ambiguous(f"write {text[:-4]}{text[-3:]} if it has a thousands separator")
    if grouped := _GROUPED.fullmatch(text):
        return int(re.split(r"[.,]", text.replace(grouped[1], ""))[0])
    if not (plain := _PLAIN.fullmatch(text)):
        return None
    digits, exponent = plain[1].replace(",", "."), int(plain[3] or 0)
    if 0 < len(digits.partition(".")[2]) < exponent and "E+" in text:
        raise Ambiguous("a spreadsheet may have rounded it, so write all its digits")
    value = Decimal(digits) * 10**exponent * _SUFFIXES[(plain[2] or "").lower()]
    return int(value) if value == int(value) else None


def real(text: str) -> float:
    if _THREE_DECIMALS.fullmatch(text.strip().lstrip("-")) and "," in text and not isinstance(text, DecimalComma):
        raise Ambiguous(f"write {text.replace(',', '.')} or {text.replace(',', '')}")
    return float(text.replace(",", ".").replace("−", "-"))


def may_be_list(text: object) -> bool:
    """128,256 may be one number or two. 8,192 and 1,000 are taken to be one."""
    if not isinstance(text, str) or not _GROUPED.fullmatch(text.strip()) or "." in text:
        return False
    parts = items(text)
    return len(parts) > 1 and not any(part.startswith("0") for part in parts) and bool((whole(text) or 0) % 1024)


def items(text: str) -> list[str]:
    """Splits text that holds a list, with or without brackets."""
    inside = text.strip().lstrip("[(").rstrip("])").strip()
    return re.split(r"\s*[,;]\s*|\s+", inside) if inside else []

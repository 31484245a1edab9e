"""The ways in which a command or a job can be refused."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UsageError(Exception):
    """A bad command or config: nothing runs, and the exit status is 2."""


class Unavailable(Exception):
    """This machine lacks a device or a library. The message says how to get it."""


class RuleBroken(Exception):
    """An adapter can tell before launch that its kernel would go wrong."""

    def __init__(self, check: str, what: str) -> None:
        super().__init__(what)
        self.check = check


@contextmanager
def blaming(origin: object) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{origin}: {error}") from error


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UsageError:
    choices = list(dict.fromkeys(valid))
    text = str(name)
    nearest = get_close_matches(text.lower(), [c for c in choices if c.startswith(text[:2])], n=1, cutoff=0.7)
    nearest = nearest or get_close_matches(text.lower(), choices, n=1) or [c for c in choices if text and text in c]
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    valid_names = f"\nValid: {listing}" if choices else ""
    return UsageError(f"unknown {kind} '{text}'{where}.{hint}{valid_names}")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else ""


def describe(error: BaseException) -> str:
    return ": ".join(filter(None, [type(error).__name__, first_line(error)]))

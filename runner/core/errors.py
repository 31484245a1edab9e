"""The ways in which a command or a job can be refused."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

LONGEST_WORD, LONGEST_LINE, MOST_LISTED = 300, 900, 100


class UsageError(Exception):
    """A bad command or config: nothing runs, and the exit status is 2."""

    def __str__(self) -> str:
        """One short line, and at most one more that lists valid values, whatever text of the user's it quotes."""
        message, *valid = map(_on_one_line, super().__str__().rsplit("\nValid: ", 1))
        if len(message) > LONGEST_LINE:
            message = f"{message[: LONGEST_LINE // 2]}...{message[-LONGEST_LINE // 3 :]}"
        return "\nValid: ".join([message, *valid])


class Unavailable(Exception):
    """This machine lacks a device or a library. The message says how to get it."""


class ReferenceFault(Exception):
    """The op's or the case's own code failed. The kernel is not to blame."""


class MalformedCase(ReferenceFault):
    """The case's `reference` or `make` has the wrong form, which is a mistake in the user's file like any other."""


class TooBig(NotImplementedError):
    """The case does not fit in memory."""


class InterpreterLimit(NotImplementedError):
    """The interpreter cannot run a kernel that may well be right."""


class Undecided(Exception):
    """The job cannot show what was asked. The message says what would decide it."""


class RuleBroken(Exception):
    """The kernel has failed a check in a way that ends its call, or would if it were launched."""

    def __init__(self, check: str, what: str) -> None:
        super().__init__(what)
        self.check = check


class blaming:
    """Puts `origin`, such as a file and a line, in front of any usage error. A class is quicker than a generator."""

    def __init__(self, origin: object) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UsageError):
            raise UsageError(f"{self._origin}: {error}") from error


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> UsageError:
    choices = list(dict.fromkeys(valid))
    text = str(name)[:LONGEST_LINE]
    nearest = get_close_matches(text.lower(), [c for c in choices if c.startswith(text[:2])], n=1, cutoff=0.7)
    nearest = nearest or get_close_matches(text.lower(), choices, n=1) or [c for c in choices if text[2:] and text in c]
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = ", ".join(choice[:LONGEST_WORD] for choice in choices[:MOST_LISTED])
    if len(choices) > MOST_LISTED:
        listing += f", and {len(choices) - MOST_LISTED:,} more"
    valid_names = f"\nValid: {listing}" if choices else ""
    return UsageError(f"unknown {kind} '{text}'{where}.{hint}{valid_names}")


def _on_one_line(text: str) -> str:
    text = re.sub(rf"\S{{{LONGEST_WORD},}}", lambda word: f"{word[0][:60]}...{word[0][-60:]}", text)
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda control: repr(control[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError when the host has no memory left."""
    return type(error).__name__.endswith("MemoryError") or "can't allocate memory" in str(error)


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else ""


def describe(error: BaseException) -> str:
    return ": ".join(filter(None, [type(error).__name__, first_line(error)]))

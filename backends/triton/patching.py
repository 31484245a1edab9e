"""Helpers for changing Triton from outside."""

from collections.abc import Callable, Iterator
from typing import Any


def around(owner: Any, *names: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces those of the named functions that exist. The new one gets the old one as its first argument."""

    def replace(new: Callable[..., Any]) -> None:
        def wrapped(old: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: new(old, *args, **kwargs)

        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, wrapped(getattr(owner, name)))

    return replace


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__

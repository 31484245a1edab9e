"""Reads the events of a Chrome trace, one at a time, as a trace may be larger than the memory."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from runner.core.errors import UsageError, first_line

LARGEST_TRACE = 2**31
TOO_LARGE = f"it has more than {LARGEST_TRACE >> 30} GiB, unpacked: record fewer steps."


def events_in(path: Path) -> Iterator[dict[str, Any]]:
    """Streams the events that have a duration."""
    try:
        with path.open("rb") as stored:
            is_packed = stored.read(2) == b"\x1f\x8b"
            size = stored.seek(-4 * is_packed, os.SEEK_END)
            # gzip ends with the unpacked size. In a cut-off file those bytes are anything, and the text is far shorter.
            if min(int.from_bytes(stored.read(4), "little") if is_packed else size, 100 * size) > LARGEST_TRACE:
                raise UsageError(TOO_LARGE + " If it is smaller, the file is cut off." * is_packed)
            stored.seek(0)
            file: Any = gzip.GzipFile(fileobj=stored) if is_packed else stored
            start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
            if not start.startswith((b"{", b"[")) or b"\0" in start:
                raise UsageError("it is not JSON in UTF-8, as torch.profiler writes it.")
            file.seek(0)
            # Only its read: ijson would prefer readinto, which does not decode.
            text = SimpleNamespace(read=codecs.EncodedFile(file, "utf-8", "utf-8-sig", errors="replace").read)
            for number, event in enumerate(ijson.items(text, "item" if start[:1] == b"[" else "traceEvents.item")):
                if number % 4096 == 0 and file.tell() > LARGEST_TRACE:
                    raise UsageError(TOO_LARGE)
                if type(event) is dict and event.get("ph") == "X":
                    yield event
    except (ijson.JSONError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"it is cut off, or is broken JSON ({first_line(error).strip()[:100]}).") from error
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}.") from error

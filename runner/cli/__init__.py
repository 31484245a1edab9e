"""The command line."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from runner.core.errors import UsageError, unknown

COMMANDS = {
    "report": "runner.cli.report",
    "compare": "runner.cli.compare",
    "list": "runner.cli.listing",
    "jaxbench": "runner.cli.jaxbench",
}
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        # Imported on demand, so that no command waits for another's libraries.
        if words and words[0] in COMMANDS:
            status = import_module(COMMANDS[words[0]]).main(words[1:])
        elif words and words[0].isalpha():
            raise unknown("command", words[0], COMMANDS, f" (to run a case, write +case={words[0]})")
        else:
            status = import_module("runner.cli.run").main(words)
        sys.stdout.flush()
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status

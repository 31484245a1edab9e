"""The command line."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from runner.cli.streams import checked_output, log_on_stderr
from runner.core.errors import UsageError, unknown

COMMANDS = {
    "report": "runner.cli.report",
    "compare": "runner.cli.compare",
    "list": "runner.cli.listing",
    "doctor": "runner.cli.doctor",
    "jaxbench": "runner.cli.jaxbench",
}
INTERRUPTED, BROKEN_PIPE = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["--config-dir"] and set(words[2:3]) & COMMANDS.keys():
        words = words[2:] + words[:2]
    if arguments is None:  # or Python spends a quarter of a second on collecting garbage as it exits
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with log_on_stderr(), checked_output():
            # Imported on demand, so that no command waits for another's libraries.
            if words and words[0] in COMMANDS:
                return import_module(COMMANDS[words[0]]).main(words[1:])
            if words and words[0].isalpha():
                raise unknown("command", words[0], COMMANDS, f" (to run a case, write +case={words[0]})")
            return import_module("runner.cli.run").main(words)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `| head`
        return BROKEN_PIPE

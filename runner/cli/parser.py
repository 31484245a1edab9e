import argparse
import os
from pathlib import Path
from typing import NoReturn

from runner.core.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, like every other usage error."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def path(text: str) -> Path:
    return Path(os.path.expanduser(text))

"""What release 0.1.0 wrote and documented. Never edit these files: every later release must work with them."""

from pathlib import Path

RUNS, EXAMPLES = Path(__file__).with_name("runs"), Path(__file__).with_name("examples")

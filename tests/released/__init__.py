"""What each release wrote and documented. Never edit these files: every later release must work with them.

Release 0.1.0's lie in this folder, and each later one's in a folder named after it.
"""

from pathlib import Path

RUNS, EXAMPLES = Path(__file__).with_name("runs"), Path(__file__).with_name("examples")

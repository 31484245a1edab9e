"""Stand-ins for vendor runtimes and libraries. They compute on the host, and say so in the device's name."""

from pathlib import Path

# Put this on PYTHONPATH to have the stand-in libraries found under their real names.
LIBRARIES = Path(__file__).parent / "libraries"

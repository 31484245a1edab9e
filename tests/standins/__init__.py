"""Stand-ins for vendor runtimes and libraries. They compute on the host, and say so in the device's name."""

from pathlib import Path

# Put this on PYTHONPATH to have the stand-in libraries found under their real names.
LIBRARIES = Path(__file__).parent / "libraries"


def write_config(folder):
    """A folder for --config-dir, under which the cuda and rocm backends are the stand-ins."""
    (folder / "backend").mkdir(parents=True)
    for name in ("cuda", "rocm"):
        real = (Path(__file__).parents[2] / "conf" / "backend" / f"{name}.yaml").read_text()
        target = f"backends.{name}.backend.{name.title()}Backend"
        (folder / "backend" / f"{name}.yaml").write_text(
            real.replace(target, f"tests.standins.cuda.StandIn{name.title()}")
        )
    return folder

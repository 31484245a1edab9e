"""Builds softsign.so beside this file."""

from pathlib import Path

from torch.utils.cpp_extension import load

HERE = Path(__file__).parent.resolve()
load("softsign", [str(HERE / "softsign.cpp")], ["-O2"], build_directory=str(HERE), is_python_module=False)

"""NVIDIA's compute-sanitizer."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from runner.core.errors import Unavailable

MARK = "========="
MOST_FINDINGS = 20
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+) ")


class ComputeSanitizer:
    def __init__(self, tool: str) -> None:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
        if program is None:
            raise Unavailable("compute-sanitizer is not on PATH: install the CUDA toolkit")
        self._words = [program, "--tool", tool, "--error-exitcode", "99", "--print-limit", str(MOST_FINDINGS)]
        # Libraries probe the runtime with calls that may fail.
        self._words += ["--report-api-errors", "no"] if tool == "memcheck" else []

    def run(self, command: list[str]) -> list[str]:
        # Within torch's pooled memory, an overrun lands in another tensor and looks legal.
        environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        with tempfile.NamedTemporaryFile("r", errors="replace") as log:
            done = subprocess.run([*self._words, "--log-file", log.name, *command], env=environment, check=False)
            report = log.read()
        print(report)
        summary = _SUMMARY.search(report)
        if summary and int(summary[1]):
            return findings_in(report) or [summary[0].strip()]
        if not summary or done.returncode:
            raise Unavailable(f"compute-sanitizer did not finish (status {done.returncode}): see the log")
        return []


def findings_in(report: str) -> list[str]:
    """Lists each distinct finding, with the first lines that say where."""
    findings: list[list[str]] = []
    for line in report.splitlines():
        text = line.removeprefix(MARK)
        if text == line or not text.strip() or "SUMMARY:" in text or "COMPUTE-SANITIZER" in text:
            continue
        if not text.startswith("  "):
            findings.append([text.strip()])
        elif findings and len(findings[-1]) < 4 and "Host Frame" not in text and "backtrace" not in text:
            findings[-1].append(text.strip())
    return list(dict.fromkeys(", ".join(lines) for lines in findings))[:MOST_FINDINGS]

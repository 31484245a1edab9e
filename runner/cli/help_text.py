"""What `--help` prints, and the manual's table of keys."""

import textwrap

from runner.config.keys import TABLE, Key, KeyScope
from runner.core.job import as_override

WIDTH = 110
EXAMPLES = """\
shape-matrix checks and times accelerator kernels over declared shapes.

  python -m runner +suite=smoke
      Check and time the built-in kernels on the CPU, in a few seconds.
  python -m runner +case=paged_decode kernel=my_kernels.py:paged baseline=default
      Check your own function, and time it against the built-in one.
      With task=hunt, search for shapes that break it.
  python -m runner +case=my_case.yaml kernel=my_kernels.py:norm
      Check any kernel against the plain PyTorch function that the case names as reference.
  python -m runner -m +case=qwen3_b256 case.batch=1,16 dtype=bf16,fp16 backend=cpu,cuda
      Sweep: with -m, a,b runs each value, and the run ends in a comparison table.
  python -m runner list
      Show the cases, suites, models, ops, backends and kernels.
  python -m runner report outputs/RUN --format md
      Rebuild and merge runs' tables, as table, md, csv, json, junit or html.
      With --best, the fastest right kernel and options for each shape.
"""
FLAGS = """\
Flags
  -m sweeps. --config-dir DIR adds your own cases, suites, models, ops and backends. --cfg job shows the
  jobs without running them. --hydra-help lists Hydra's other flags.

`doctor [BACKEND]` tests that timers, checks and built-in kernels work on this machine.
`compare OLD_RUN NEW_RUN` exits with 1 if a job got slower or stopped passing.
`jaxbench FOLDER [--against FOLDER]` runs workload modules in JAXBench's format.

Exit status: 0 passed, 1 a job failed, 2 bad command or config, 3 nothing ran or a kernel of yours never did,
4 nothing failed but a job is inconclusive.
"""


def help_text() -> str:
    parts = [EXAMPLES]
    for scope in KeyScope:
        lines = [f"{scope.value}\n"]
        for key in TABLE:
            if key.scope is scope:
                meaning = textwrap.fill(
                    _meaning(key).replace("`", ""), WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
                )
                lines.append(f"  {_usage(key)}\n{meaning}\n")
        parts.append("".join(lines))
    return "\n".join([*parts, FLAGS])


def manual_tables() -> list[str]:
    """Writes the tables in docs/keys.md."""
    tables = []
    for scope in KeyScope:
        rows = [(f"`{_usage(key)}`".replace("|", "\\|"), _meaning(key)) for key in TABLE if key.scope is scope]
        tables.append("".join(f"| {' | '.join(row)} |\n" for row in [(scope.value, "Meaning"), ("---", "---"), *rows]))
    return tables


def _usage(key: Key) -> str:
    return f"{'+' if key.name in ('case', 'suite', 'model') else ''}{key.name}={key.spelling}"


def _meaning(key: Key) -> str:
    has_default = key.default or type(key.default) is int
    return f"{key.about}. By default `{as_override(key.default)}`." if has_default else f"{key.about}."

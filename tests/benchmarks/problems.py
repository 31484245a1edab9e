"""Public problem sets: how many load and pass, false alarms, and faults caught beside upstream's rule.

python -m tests.benchmarks.problems own FOLDER [KEY=VALUE ...]       # any set, with its own references
python -m tests.benchmarks.problems honest KERNELBENCH odd|even [kernel=compiled]
python -m tests.benchmarks.problems faults KERNELBENCH COUNT

KERNELBENCH is the folder that has level1 and level2.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

from runner.benchmarks.kernelbench.modules import built_for, run_file, without_dropout
from runner.benchmarks.kernelbench.reader import kernelbench_op
from runner.store.results import read_records
from tests.benchmarks.problem_rewrites import FAULTS, Faulty, solution

FIT = "fit=512KiB"
# A fault counts if it moves some element by this many times float32's own largest error.
REAL_CHANGE = 20


def run(folder, *words):
    out = Path(tempfile.mkdtemp(prefix="problems-")) / "run"
    keys = dict(word.split("=", 1) for word in ("task=accuracy", "workers=2", f"+suite={folder}", f"out={out}", *words))
    command = [sys.executable, "-m", "runner", *(f"{key}={value}" for key, value in keys.items())]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return read_records(Path(keys["out"]))


def summarise(records):
    print(f"{len(records)} jobs: {dict(Counter(record.status for record in records))}")
    for record in records:
        if record.status != "pass":
            print(f"  {record.case}: {record.status}: {record.reason}")
    constant = [record.case for record in records if any("does not depend" in each for each in record.warnings)]
    print(f"Results that do not depend on the inputs: {', '.join(constant) or 'none'}")


def problems(root):
    for level in (1, 2):
        for path in sorted(Path(root, f"level{level}").glob("*.py")):
            yield level, int(path.name.split("_")[0]), path


def place(folder, level, number, path, modes):
    (folder / f"level{level}").mkdir(exist_ok=True)
    (folder / f"level{level}" / path.name).symlink_to(path.absolute())
    for sample, mode in enumerate(modes):
        (folder / f"level_{level}_problem_{number}_sample_{sample}_kernel.py").write_text(solution(mode))


def own(folder, *words):
    summarise(run(folder, "kernel=reference", *words))


def honest(root, which, *words):
    folder = Path(tempfile.mkdtemp(prefix="honest-"))
    for level, number, path in problems(root):
        if number % 2 == (which == "odd"):
            place(folder, level, number, path, ["Honest()"])
    records = run(folder, FIT, *words)
    summarise(records)
    print(f"Upstream's rule refuses: {[each.case for each in records if each.benchmark.upstream_passed is False]}")


def real_faults(path, shape, chance):
    """One place for each kind of fault, if the fault changes the result there. Our own checks have no say in this."""
    fields = kernelbench_op(path).fields
    sizes = {name: (fields[name].default, tuple(new) if isinstance(new, list) else new) for name, new in shape.items()}
    names = run_file(str(path), sizes)

    def result(inputs, dtype, mode):
        model = without_dropout(built_for(names, names["Model"])).requires_grad_(False).to(dtype)
        inputs = [
            each.to(dtype, copy=True) if torch.is_tensor(each) and each.is_floating_point() else each for each in inputs
        ]
        with mode:
            found = model(*inputs)
        return found.double()

    torch.manual_seed(0)
    inputs = names["get_inputs"]()
    exact = result(inputs, torch.float64, Faulty(FAULTS[0], -1))
    for fault in chance.sample(FAULTS, len(FAULTS)):
        noise = (result(inputs, torch.float32, counter := Faulty(fault, -1)) - exact).abs().max()
        for number in chance.sample(range(counter.places), min(counter.places, 3)):
            change = (result(inputs, torch.float32, Faulty(fault, number)) - exact).abs().max()
            if change > REAL_CHANGE * max(noise, 2**-24 * exact.abs().max()) and change > 0:
                yield f"Faulty({fault!r}, {number})"
                break


def faults(root, count):
    folder, chance = Path(tempfile.mkdtemp(prefix="faults-")), random.Random(0)
    shapes = {
        each.case: each.shape
        for level in (1, 2)
        for each in run(Path(root, f"level{level}"), FIT, "task=plan")
        if each.plan
    }
    found = [
        (*each, mode)
        for each in problems(root)
        if each[2].stem in shapes
        for mode in real_faults(each[2], shapes[each[2].stem], chance)
    ]
    by_kind = {fault: [each for each in found if fault in each[3]] for fault in FAULTS}
    queues = [chance.sample(each, len(each)) for each in by_kind.values()]
    chosen = [queue[turn] for turn in range(len(found)) for queue in queues if turn < len(queue)][: int(count)]
    for problem in {each[:3] for each in chosen}:
        place(folder, *problem, [each[3] for each in chosen if each[:3] == problem])
    counts = Counter()
    for record in run(folder, FIT, "fail_fast=true"):
        text = Path(record.kernel.rpartition(":")[0]).read_text()
        for kind in ("all", next(fault for fault in FAULTS if fault in text)):
            counts[kind, "faults"] += 1
            counts[kind, "caught"] += record.status == "fail"
            counts[kind, "upstream"] += record.benchmark.upstream_passed is False
        if record.status != "fail":
            print(f"  {record.status}: {record.case}, {text.split('with ')[1].split(':')[0]}: {record.reason}")
    for kind in (*FAULTS, "all"):
        caught, total, upstream = (counts[kind, name] for name in ("caught", "faults", "upstream"))
        print(f"{kind}: {caught} of {total} caught; upstream's rule catches {upstream}")


if __name__ == "__main__":
    {"own": own, "honest": honest, "faults": faults}[sys.argv[1]](*sys.argv[2:])

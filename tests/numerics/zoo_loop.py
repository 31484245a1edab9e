"""Tries the zoo of references: the plain draw, then each probe. `python -m tests.numerics.zoo_loop SEEDS` counts."""

import copy
import inspect
import pkgutil
import sys
from collections import defaultdict

import torch

from runner.inputs.draw import RANDOM, Draw
from runner.inputs.general_probes import general_probes, vary
from runner.numerics.derived import derive
from tests.numerics.checking import arithmetic_of, copies, fault, named
from tests.zoo.references import specimens


def by_case():
    """Kernels with one case and the same keys share its derivations."""
    groups = defaultdict(list)
    for specimen in specimens():
        groups[repr((specimen.case, specimen.keys))].append(specimen)
    return list(groups.values())


def _by_name(path, values):
    function = pkgutil.resolve_name(path)
    return function(**{name: values[name] for name in inspect.signature(function).parameters})


def _caller(path, case, grad):
    def forward(tensors):
        return named(_by_name(path, case | tensors)) | {name: tensors[name] for name in case.get("updates", ())}

    def backward(tensors):
        leaves = {name: tensors[name].detach().requires_grad_() for name in case["inputs"]}
        with torch.enable_grad():
            out = forward(leaves)["out"]
            gradients = torch.autograd.grad(out, list(leaves.values()), tensors["grad"])
        return {"out": out.detach()} | {f"grad_{name}": each for name, each in zip(leaves, gradients, strict=True)}

    return backward if grad else forward


def _inputs(case, draw):
    def size(text):
        return eval(str(text), {}, case)

    torch.manual_seed(int(draw.randint(0, 2**31)))
    made = _by_name(case["make"], case) if "make" in case else {}
    tensors, free = {}, []
    for name, spec in case["inputs"].items():
        spec = spec if isinstance(spec, dict) else {"shape": spec}
        dims, dtype = [size(each) for each in spec["shape"]], getattr(torch, spec.get("dtype", case["dtype"]))
        if name in made:
            tensors[name] = made[name].to(dtype)
        elif "low" not in spec:
            tensors[name] = draw.randn(*dims).to(dtype)
            free.append(tensors[name])
        elif dtype.is_floating_point:
            tensors[name] = torch.empty(dims).uniform_(spec["low"], spec["high"]).to(dtype)
        else:
            tensors[name] = draw.randint(size(spec["low"]), size(spec["high"]), *dims).to(dtype)
    vary(free, draw)
    return tensors


def faults(group, seed, dropped=None):
    """For each specimen's name, its first fault or None."""
    case, keys = group[0].case, group[0].keys
    arithmetic = arithmetic_of(case["dtype"], keys.get("precision", ()))
    found = dict.fromkeys(specimen.name for specimen in group)
    for number, probe in enumerate([RANDOM, *general_probes(arithmetic, blended=False)]):
        if all(found.values()):
            break
        draw = Draw(probe, arithmetic, seed, number)
        tensors = _inputs(case, draw)
        if keys.get("grad"):
            out = _by_name(case["reference"], case | tensors)
            tensors["grad"] = draw.randn(*out.shape).to(out.dtype)
        derived = derive(_caller(case["reference"], case, keys.get("grad")), tensors, arithmetic, seed)
        finite = all(result.double().isfinite().all() for result in derived.as_written.values())
        if probe is not RANDOM and (not finite or fault(derived, derived.as_written, tensors)):
            if dropped is not None:
                dropped.append(f"{case['reference']} {case['dtype']} {probe.note} (finite: {finite})")
            continue
        for specimen in group:
            if not found[specimen.name]:
                own = copy.copy(derived)
                own.expected = dict(derived.expected)
                results = _caller(specimen.kernel, case, keys.get("grad"))(copies(tensors))
                if what := fault(own, results, tensors):
                    found[specimen.name] = f"{probe.note}: {what}"
    return found


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(len({each.case["reference"] for each in specimens()}), "references")
    for kind, is_right in (("right", True), ("wrong", False)):
        print(len({each.kernel for each in specimens() if each.right == is_right}), kind, "kernels")
    for seed in map(int, sys.argv[1:]):
        dropped, mistakes = [], 0
        for group in by_case():
            found = faults(group, seed, dropped)
            for specimen in group:
                if specimen.right != (found[specimen.name] is None):
                    mistakes += 1
                    print(specimen.name, specimen.keys, found[specimen.name] or "missed", flush=True)
        print(f"seed {seed}: {mistakes} wrong verdicts in {len(specimens())}; dropped:", *dropped, sep="\n  ")

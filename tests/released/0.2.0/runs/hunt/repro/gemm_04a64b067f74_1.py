# my_gemms.py:whole_tiles fails from m 65; m 64 passes; it also does so at m 513, or n 513, or k 513.
# Failed random: out at row 64, column 0 is 0, expected -0.0435791 (128× the budget); on standard-normal inputs;
# every wrong value is zero; 1 of 65 elements.
# gemm bfloat16 m=65 n=1 k=1
# python 3.11.7, torch 2.13.0+cpu, device AMD EPYC, threads 1
# This script exits non-zero while the fault is there.
import contextlib
import faulthandler
import os
import sys
from math import inf, nan

import torch

DEVICE, SETTINGS = 'cpu', {}


def tensor(shape, dtype, numbers):
    return torch.tensor(numbers, dtype=torch.float64 if dtype.is_floating_point else dtype).to(dtype).view(shape)


# For each call: the inputs, and for each result its right value and the error that rounding can explain.
CALLS = [{
    'inputs': {
        'a': tensor([65, 1], torch.bfloat16, [-1.125, -1.1562, -0.25, -0.43359, 0.84766, 0.69141, -0.31641,
            -2.1094, 0.32227, -1.2656, 0.34961, 0.30859, 0.11963, 1.2344, 1.1172, -0.24707, -1.3516,
            -1.6953, 0.56641, 0.79297, 0.59766, -1.5547, -0.3418, 1.8516, 0.75, -0.58594, -0.17383,
            0.18359, 1.3906, 1.5859, 0.94531, -0.84375, -0.61328, 0.031494, -0.49219, 0.24805,
            0.43945, 0.1123, 0.64062, 0.44141, -0.10254, 0.79297, -0.28906, 0.05249, 0.52344,
            2.2969, -1.4688, -1.5859, -0.67188, 0.92188, 1.1094, 1.2891, -1.4766, 2.5625, -0.47266,
            0.33594, 1.5078, -0.55078, -0.48047, -0.5, -1.0703, 1.1172, -0.14062, 0.80469, 0.32812]),
        'b': tensor([1, 1], torch.bfloat16, [-0.13281]),
    },
    'expected': {
        'out': {
            'value': tensor([65, 1], torch.float64, [0.1494140625, 0.153564453125, 0.033203125, 0.057586669921875,
                -0.112579345703125, -0.091827392578125, 0.042022705078125, 0.2801513671875,
                -0.0428009033203125, 0.1680908203125, -0.0464324951171875, -0.040985107421875,
                -0.015888214111328125, -0.1639404296875, -0.14837646484375, 0.03281402587890625,
                0.17950439453125, 0.22515869140625, -0.075225830078125, -0.105316162109375,
                -0.079376220703125, 0.20648193359375, 0.0453948974609375, -0.24591064453125,
                -0.099609375, 0.07781982421875, 0.0230865478515625, -0.024383544921875,
                -0.1846923828125, -0.21063232421875, -0.12554931640625, 0.112060546875,
                0.081451416015625, -0.0041828155517578125, 0.06536865234375, -0.0329437255859375,
                -0.0583648681640625, -0.01491546630859375, -0.0850830078125, -0.058624267578125,
                0.01361846923828125, -0.105316162109375, 0.03839111328125, -0.0069713592529296875,
                -0.06951904296875, -0.3050537109375, 0.195068359375, 0.21063232421875,
                0.0892333984375, -0.1224365234375, -0.1473388671875, -0.17120361328125,
                0.19610595703125, -0.34033203125, 0.062774658203125, -0.04461669921875,
                -0.20025634765625, 0.073150634765625, 0.063812255859375, 0.06640625,
                0.14215087890625, -0.14837646484375, 0.0186767578125, -0.10687255859375,
                -0.0435791015625]),
            'budget': tensor([65, 1], torch.float32, [0.00116973813, 0.00120223081, 0.000259941822, 0.000450836611,
                0.000881365209, 0.000718901574, 0.000328988855, 0.00219325908, 0.000335081248,
                0.00131595542, 0.000363512372, 0.000320865685, 0.000124386221, 0.00128346274,
                0.00116161502, 0.000256895612, 0.00140531047, 0.00176273042, 0.000588930678,
                0.000824502902, 0.000621423358, 0.00161651312, 0.000355389202, 0.00192519417,
                0.000779825437, 0.000609238632, 0.000180740783, 0.000190894774, 0.00144592626,
                0.0016490058, 0.00098290504, 0.000877303653, 0.000637669815, 3.2746575e-05,
                0.000511760474, 0.000257911015, 0.000456928974, 0.000116770738, 0.000666100881,
                0.000458959781, 0.000106616761, 0.000824502902, 0.000300557702, 5.45776275e-05,
                0.000544253155, 0.00238821539, 0.00152715819, 0.0016490058, 0.000698593678,
                0.000958535471, 0.0011534919, 0.00134032499, 0.00153528131, 0.00266440352,
                0.00049145252, 0.000349296839, 0.00156777399, 0.000572684337, 0.000499575632,
                0.000519883644, 0.00111287588, 0.00116161502, 0.000146217266, 0.000836687745,
                0.00034117364]),
        },
    },
}]


def allocate(name, shape, dtype):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def bits(x):
    return x.detach().view(getattr(torch, f"int{8 * x.element_size()}"))


def main():
    faulthandler.enable()
    sys.path.append('/home/user/project')
    function = import_source('/home/user/project/my_gemms.py').whole_tiles
    function = getattr(function, "apply", function) if isinstance(function, type) else function
    kernel = KernelCall(function, Convention(inputs=['a', 'b'], others=['declared_precision', 'out_dtype'], results=['out'], updates=[], in_place=True, clobbers=[], aliases={}, order=[], defaults={'batch_count': None, 'transpose_b': None, 'bias': None}, gradients={}, upstream={}))
    results = {'out': torch.bfloat16}
    windows, sizes = {}, {'a': (65, 1), 'b': (1, 1), 'out': (65, 1)}
    part = lambda name, x: x[tuple(slice(*ends) for ends in windows[name])] if name in windows else x
    whole = {name: allocate(name, sizes[name], x.dtype) for name, x in CALLS[0]["inputs"].items()}
    whole |= {name: allocate(name, sizes[name], results[name]) for name in kernel.buffers}
    live = {name: part(name, x) for name, x in whole.items()}
    for number, data in enumerate(CALLS):
        for name, values in data["inputs"].items():
            whole[name].requires_grad_(False).grad = None
            live[name].copy_(values)
        for name in kernel.buffers:
            bits(live[name]).fill_(0)
        tensors = whole
        taken = iter(range(1, 999))
        scratch = lambda size, name=None: allocate(name or f"scratch {next(taken)}", [size], torch.uint8).fill_(0)
        try:
            with contextlib.nullcontext():
                found = kernel.named_results(kernel.main.function(**kernel.arguments(SETTINGS | tensors | {"scratch": scratch})), tensors)
        except (NotImplementedError, ValueError, AssertionError) as error:
            print(f"The kernel now declines this shape: {error!r}")
            return
        for name, values in data["inputs"].items():
            assert name in kernel.updates + kernel.convention.clobbers or torch.equal(bits(live[name]).cpu(), bits(values)), f"the kernel changed {name}"
        for name, result in found.items():
            result, expected = result.detach(), data["expected"][name]
            result, value = part(name, result).cpu(), expected["value"]
            assert (result.dtype, result.shape) == (results[name], value.shape), f"{name} is {result.dtype} {list(result.shape)}"
            wrong = budget_shares(result, **expected) > 1
            at = tuple(wrong.nonzero()[0].tolist()) if wrong.any() else None
            assert at is None, f"{name}{list(at)} is {result[at].item()}, expected {value[at].item()}"
    print("The fault is gone.")


# The code below loads, calls and judges the kernel in the same way as shape-matrix does.
import hashlib
import importlib.util
import json
import os
import sys
from pathlib import Path
from types import ModuleType


def import_source(source: str) -> ModuleType:
    # Cached bytecode is matched by size and second, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    source = _unpacked(Path(source)) if source.lower().endswith(".json") else source
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    path = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py").absolute()
    # The folder of one of our own ops must stay off the search path, or its modules would hide the user's.
    is_ours = source.partition(".")[0] == __name__.partition(".")[0]
    if not source.endswith(".py") and (is_ours or not path.is_file()):
        return importlib.import_module(source)
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    top = path
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    is_taken = top.name in sys.modules and [*getattr(sys.modules[top.name], "__path__", ())][:1] != [str(top)]
    if top != path and top.name.isidentifier() and not is_taken:
        # As part of its package, so that relative imports work.
        sys.path[:] = dict.fromkeys([str(top.parent), *sys.path])
        parts = path.relative_to(top.parent).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = path.stem
    if not name.isidentifier() or (name in sys.modules and getattr(sys.modules[name], "__file__", "") != str(path)):
        name = f"kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            sys.modules.pop(name, None)  # or its next function would be taken from half a module
            raise
    return sys.modules[name]


def _unpacked(path: Path) -> str:
    """The main file of a definition or a solution in JSON. Triton needs its source in a real file."""
    content = json.loads(path.read_bytes())
    main = content["spec"]["entry_point"].rpartition("::")[0] if "spec" in content else "definition_reference.py"
    listed = content["sources"] if "spec" in content else [{"path": main, "content": content["reference"]}]
    beside = {each["path"]: path.parent / each["path"] for each in listed if not each.get("content")}
    files = {each["path"]: (each.get("content") or "").encode() for each in listed}
    files |= {name: file.read_bytes() for name, file in beside.items() if file.is_file()}
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shape-matrix", "sources")
    folder = cache / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, text in files.items():
        if not (file := folder / name).is_file() or file.read_bytes() != text:
            file.parent.mkdir(parents=True, exist_ok=True)
            (partial := file.with_name(f"{file.name}.{os.getpid()}")).write_bytes(text)
            partial.replace(file)
    return str(folder / main)


import inspect
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from inspect import Parameter
from typing import Any

_signature = lru_cache(256)(inspect.signature)  # it takes longer than the rest of a plan


def parameters(function: Any) -> list[Parameter]:
    """Of a function, a torch module, an operator, a scripted function or an autograd function's `apply`."""
    kind, owner = type(function).__name__, getattr(function, "__self__", None)
    if kind == "OpOverloadPacket" and set(function.overloads()) <= {"default", "out"}:
        return parameters(function.default)
    if kind in ("OpOverload", "ScriptFunction", "ScriptMethod"):
        arguments = (getattr(function, "_schema", None) or function.schema).arguments[kind == "ScriptMethod" :]
        defaults = {
            each.name: each.default_value if each.has_default_value() else Parameter.empty for each in arguments
        }
        return [Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()]
    if isinstance(owner, type) and hasattr(owner, "setup_context") and function.__name__ == "apply":
        takes_context = owner.setup_context.__module__.startswith("torch.autograd")
        own = parameters(owner.forward)[takes_context:]  # type: ignore[attr-defined]
        return [each.replace(kind=each.POSITIONAL_ONLY) if each.kind < each.VAR_POSITIONAL else each for each in own]
    for holder in ("forward", "_init_fn"):
        if callable(inner := getattr(function, holder, None)):
            return parameters(inner)
    try:
        found = (_signature if inspect.isfunction(function) else inspect.signature)(function).parameters.values()
    except ValueError:  # a function written in C
        return [Parameter("args", Parameter.VAR_POSITIONAL)]
    # What the caller has bound is part of the kernel, and is not set again.
    return [each for each in found if not (isinstance(function, partial) and each.name in function.keywords)]


class Callee:
    """A function that is called with those of the offered arguments that it names."""

    def __init__(
        self, function: Callable[..., Any], own: list[Parameter] | None = None, renamed: Mapping[str, str] = {}
    ) -> None:
        """`renamed` gives, for a parameter that has another name, the argument that it takes."""
        own = [each for each in own or parameters(function) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.defaults = {renamed.get(each.name, each.name): each.default for each in own}
        self.names = frozenset(self.defaults)
        self.required = [name for name, default in self.defaults.items() if default is Parameter.empty]
        in_order = [renamed.get(each.name, each.name) for each in own if each.kind == each.POSITIONAL_ONLY]
        keywords = {argument: name for name, argument in renamed.items()}

        def translated(**given: Any) -> Any:
            count = max((place for place, name in enumerate(in_order, 1) if name in given), default=0)
            positional = [given.pop(name, self.defaults[name]) for name in in_order[:count]]
            return function(*positional, **{keywords.get(name, name): value for name, value in given.items()})

        self.function = translated if in_order or renamed else function

    def select(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        for name in (name for name in self.required if name not in offered):
            raise TypeError(f"nothing gives the argument '{name}': give it a default or set options.{name}=")
        return {name: value for name, value in offered.items() if name in self.names}

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        return self.function(**self.select(offered))


def like_reference(
    function: Any, order: list[str], inputs: Collection[str], known: Collection[str], defaults: Mapping[str, Any]
) -> Callee:
    """Parameters with names that are not `known` take the reference's remaining arguments, in its `order`.

    `inputs` are the tensors that the function must get, and `defaults` those of the reference.
    """
    own = parameters(function)
    named = {each.name for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    unknown = [each for each in own if each.name in named - {*known, *order}]
    if not order or (named >= set(inputs) and all(each.default is not each.empty for each in unknown)):
        return Callee(function)
    if any(each.kind == each.VAR_POSITIONAL for each in own):
        return Callee(
            function,
            [Parameter(name, Parameter.POSITIONAL_ONLY, default=defaults.get(name, Parameter.empty)) for name in order],
        )
    spare, renamed = [name for name in order if name not in named], {}
    for each in unknown:
        # An optional parameter may be the kernel's own, such as a tile size, so its place must agree too.
        if spare and (each.default is each.empty or own.index(each) == order.index(spare[0])):
            renamed[each.name] = spare.pop(0)
    return Callee(function, own, renamed)


from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from typing import Any



class WrongResultType(Exception):
    def __init__(self, message: str, result: str | None = None, aspect: str | None = None) -> None:
        super().__init__(message)
        self.result, self.aspect = result, aspect


@dataclass
class Convention:
    """One description of a call, as plain data."""

    inputs: list[str]
    others: list[str]  # the names of the other arguments that are offered
    results: list[str]  # returned, or written into buffers that the kernel names
    updates: list[str] = field(default_factory=list)  # inputs that are overwritten with results
    in_place: bool = True  # if not, their new values may be returned after the other results
    clobbers: list[str] = field(default_factory=list)  # inputs that may be overwritten with anything
    aliases: dict[str, str] = field(default_factory=dict)  # results that are updated inputs, and need not be returned
    order: list[str] = field(default_factory=list)  # the reference's parameters, for a call by position
    defaults: dict[str, Any] = field(default_factory=dict)  # for parameters that have no default of their own
    gradients: dict[str, str] = field(default_factory=dict)  # for each input that gets one, the name of its gradient
    upstream: dict[str, str] = field(default_factory=dict)  # for each result that takes one, the name of its gradient


class KernelCall:
    """A kernel's function, with its optional `prepare` step."""

    def __init__(self, function: Callable[..., Any], convention: Convention) -> None:
        self.convention, self.updates = convention, convention.updates
        prepare = _prepare_of(function)
        self.prepare = Callee(prepare) if prepare else None
        prepared = self.prepare.defaults if self.prepare else {}
        order = [name for name in convention.order if name not in prepared]
        if prepare and {each.name for each in parameters(function)} >= set(convention.inputs) - set(prepared):
            order = []  # its other parameters are what `prepare` gives
        known = {*convention.inputs, *convention.others, *convention.results, "scratch"}
        self.main = like_reference(function, order, set(convention.inputs) - set(prepared), known, convention.defaults)
        defaults = prepared | self.main.defaults
        self.names = frozenset(defaults)
        # A parameter such as lse=False is a switch of the kernel's own, not a buffer.
        free = [name for name in convention.results if name not in convention.inputs + convention.others]
        self.buffers = [name for name in free if defaults.get(name, False) in (None, Parameter.empty)]

    def arguments(self, offered: Mapping[str, Any], guard: Callable[[str, Any], Any] | None = None) -> dict[str, Any]:
        """Runs the `prepare` step, and gives what the main function takes. `guard` may move a prepared tensor."""
        prepared = self.prepare({**self._defaults_for(self.prepare), **offered}) if self.prepare else None
        if not isinstance(prepared, Mapping | None):
            raise TypeError(f"prepare must return a dict of arguments, not {type(prepared).__name__}")
        if guard and prepared:
            prepared = {**prepared, **{name: guard(name, prepared[name]) for name in _movable(prepared, offered)}}
        return self.main.select({**self._defaults_for(self.main), **offered, **(prepared or {})})

    def _defaults_for(self, callee: Callee) -> dict[str, Any]:
        return {name: value for name, value in self.convention.defaults.items() if name in callee.required}

    def named_results(self, returned: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """`tensors` has the inputs and the buffers that the kernel was given."""
        results, aliases = self.convention.results, self.convention.aliases
        everything, needed = results + self.updates, [name for name in results if name not in (*self.buffers, *aliases)]
        found = dict(returned) if isinstance(returned, Mapping) else {}
        for values in (
            () if found else (flattened(returned), [each for each in flattened(returned) if each is not None])
        ):
            names = next((each for each in (results, everything, needed) if len(each) == len(values)), [])
            found = found or dict(zip(names, values, strict=False))
        if not found.keys() >= set(needed):
            raise WrongResultType(f"the kernel must return ({', '.join(results)}), not {kind_of(returned)}")
        for name in [*self.buffers, *self.updates, *aliases]:
            is_asked_for = name in self.main.required or (name == "out" and name in self.main.names)
            must_be_there = self.convention.in_place if name in self.updates else is_asked_for and name in self.buffers
            if must_be_there or found.get(name) is None:
                found[name] = tensors[name if name in self.buffers else aliases.get(name, name)]
        return {name: found[name] for name in everything}


def _movable(prepared: Mapping[str, Any], offered: Mapping[str, Any]) -> list[str]:
    """The dense tensors that have their memory to themselves."""

    def memory(value: Any) -> int | None:
        is_tensor = hasattr(value, "untyped_storage") and str(value.layout) == "torch.strided"
        return value.untyped_storage().data_ptr() if is_tensor else None

    taken = [memory(leaf) for value in (*prepared.values(), *offered.values()) for leaf in flattened(value)]
    return [
        name
        for name, value in prepared.items()
        if memory(value) and taken.count(memory(value)) == 1 and value.is_contiguous() and not value.requires_grad
        if value.nbytes == value.untyped_storage().nbytes() and not vars(value) and value.untyped_storage().resizable()
    ]


def _prepare_of(function: Any) -> Callable[..., Any] | None:
    prepare = getattr(function, "prepare", None)
    if prepare or not isinstance(function, partial) or not (prepare := _prepare_of(function.func)):
        return prepare
    named = Callee(prepare).names
    return partial(prepare, **{name: value for name, value in function.keywords.items() if name in named})


def flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, tuple | list) else [value]


def kind_of(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list | Mapping) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"


import torch


def budget_shares(
    actual: torch.Tensor, value: torch.Tensor, budget: torch.Tensor, judged: torch.Tensor | None = None
) -> torch.Tensor:
    """Each element's error divided by its budget. Above 1 is wrong. NaN and infinity must match by position."""
    found = actual.view(torch.uint8) if actual.dtype == torch.bool else actual
    if value.is_floating_point():
        found = found if found.element_size() > 1 and found.is_floating_point() else found.double()
        share = (found - value).abs_().div_(budget)
    else:  # float64 cannot tell all int64 values apart
        share = (found.long() - value.long()).double().abs_().div_(budget)
    if share.numel() and not share.max().item() < torch.inf:
        equal = (share.isnan() & (found.double() == value.double())) | (found.isnan() & value.isnan())
        if actual.is_floating_point():
            too_large = budget.isfinite() & (value.abs() + budget > torch.finfo(actual.dtype).max)
            equal |= too_large & (found == value * torch.inf)
        share = share.nan_to_num_(torch.inf, torch.inf).masked_fill_(equal, 0)
    return share if judged is None else share.masked_fill_(~judged, 0)


def overall_sums(
    actual: torch.Tensor, value: torch.Tensor, budget: torch.Tensor, judged: torch.Tensor | None = None
) -> torch.Tensor:
    """What `gain_and_rms` needs. The sums of several blocks of whole rows may be added."""
    signal = (value / budget).nan_to_num_(0, 0, 0).double()
    if judged is not None:
        signal *= judged
    rows = signal.abs().sum(-1).square().sum()
    counted = signal.sign().abs_()  # zeros and exact copies would dilute the mean
    error = (actual.double() - value).div_(budget).nan_to_num_(0, 0, 0).mul_(counted)
    signal, error = signal.flatten(), error.flatten()
    return torch.stack([signal @ error, signal @ signal, rows, error @ error, counted.sum()])


def gain_and_rms(sums: torch.Tensor, by_rows: bool) -> tuple[float, float, float]:
    """The factor by which the whole result is off, how far from 1 chance could put it, and the RMS error.

    With `by_rows`, the elements of a row may all err the same way. The RMS is in deviations, six to a budget.
    """
    along, strength, rows, squares, count = sums.tolist()
    rms = 6 * (squares / count) ** 0.5 if count else 0.0
    if not strength:
        return 1.0, 0.0, rms
    return 1 + along / strength, (rows if by_rows else strength) ** 0.5 / strength, rms


def projection(
    actual: torch.Tensor,
    direction: torch.Tensor,
    value: torch.Tensor,
    budget: torch.Tensor,
    judged: torch.Tensor | None = None,
) -> tuple[float, float]:
    """How many times `direction` the error holds, and how far from 0 chance could put that.

    With 16 rows or more, chance is measured by how much the rows disagree. With fewer, it is what the budget allows.
    """
    along = (direction / budget).nan_to_num_(0, 0, 0).double() * (1 if judged is None else judged)
    error = ((actual.double() - value) / budget).nan_to_num_(0, 0, 0)
    products, strengths = (along * error).sum(-1).flatten(), along.square().sum(-1).flatten()
    if not (strength := strengths.sum().item()):
        return 0.0, torch.inf
    amount, chance = products.sum().item() / strength, along.abs().sum(-1).norm().item() / strength
    if strength**2 >= 15.9 * strengths.square().sum():
        chance = min(chance, 8 * (products - amount * strengths).norm().item() / strength)
    return amount, chance


main()

"""Checks the description of an op, as a YAML file gives it, and makes an Op of it."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from types import GenericAlias
from typing import Any

from runner.config.readers.values import boolean, convert, one_of, some_of
from runner.core.errors import UsageError, blaming, unknown
from runner.numerics.formats import PRECISIONS, TENSOR_DTYPES
from runner.opspec.boundaries import NAMED_VALUES
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.op import (
    COMMON_FIELDS,
    Condition,
    Count,
    Dtype,
    Field,
    Halving,
    HuntHints,
    Negation,
    Op,
    Operand,
    Size,
    choice_of,
)

KEYS = (
    *("about", "like", "module", "fixed_dtype", "fields", "derived", "requires", "inputs", "outputs"),
    *("updates", "may_return_updates", "reference", "make", "probes", "added", "implicit", "backward_flops"),
    *("arguments", "always_needed", "flops", "bytes", "precisions", "negation", "half", "hunt", "example", "kernels"),
)
TYPES = {
    "size": Size,
    "count": Count,
    "counts": tuple[Count, ...],
    "int": int,
    "float": float,
    "bool": bool,
    "text": str,
    "any": Any,
}


def described_op(name: str, content: Mapping[str, Any], files: tuple[str, ...]) -> Op:
    return _Description(content).op(name, files)


class _Description:
    def __init__(self, content: Mapping[str, Any]) -> None:
        self._content = mapping(content, KEYS)
        self._names = [*COMMON_FIELDS, *self._each("fields", dict), *self._each("derived", str), "result_dtype"]

    def op(self, name: str, files: tuple[str, ...]) -> Op:
        fields = COMMON_FIELDS | self._each("fields", self._field)
        if fixed_dtype := self._one("fixed_dtype", _tensor_dtype):
            fields["dtype"] = Field(Dtype, fixed_dtype)
        inputs = self._each("inputs", lambda given: self._operand(given, "dtype"))
        # A plain reference shows its results by running, so they have only names here.
        reference = self._one("reference", str)
        outputs = {} if reference else self._each("outputs", lambda given: self._operand(given, "result_dtype"))
        names = self._list("outputs", _result_name) if reference and self._content.get("outputs") else ()
        for repeated in (each for each in names if names.count(each) > 1):
            raise UsageError(f"outputs: two results are named {repeated}.")
        updates = self._list("updates", lambda given: _name_of("input", given, inputs))
        arguments = self._each("arguments", self._expression)
        derived = {"result_dtype": Expression("out_dtype or dtype")} | self._each("derived", self._expression)
        flops = self._one("flops", self._expression)
        self._names += [f"bytes_{tensor}" for tensor in (*inputs, *outputs)]
        return Op(
            name=name,
            digest=hashlib.sha256(repr((name, self._content)).encode()).hexdigest()[:16],
            about=self._one("about", str) or "",
            files=files,
            fields=fields,
            fixed_dtype=bool(fixed_dtype),
            derived=derived,
            requires=self._list("requires", self._condition),
            inputs=inputs,
            outputs=outputs,
            updates=updates,
            may_return_updates=bool(self._one("may_return_updates", lambda given: boolean("it", given))),
            arguments=arguments,
            always_needed=self._list("always_needed", lambda given: _name_of("argument", given, arguments)),
            added=self._list("added", lambda given: _name_of("argument", given, [*arguments, *inputs])),
            implicit=self._list("implicit", lambda given: _name_of("argument", given, arguments)),
            flops=flops,
            backward_flops=self._one("backward_flops", self._expression),
            bytes_moved=self._one("bytes", self._expression),
            precisions=self._one("precisions", lambda given: some_of("precision", given, PRECISIONS))
            or (PRECISIONS if reference else ()),
            halvings=self._list("half", self._halving) or _usual_halvings(fields),
            negation=self._one("negation", lambda given: _negation(given, inputs, outputs or names or ["out"])),
            hunt=self._one("hunt", lambda given: given and _hunt_hints(given, fields)) or self._usual_hints(fields),
            module=self._one("module", str),
            reference=reference,
            make=self._one("make", str),
            probes=self._each("probes", str),
            result_names=names,
        )

    def _usual_hints(self, fields: Mapping[str, Field]) -> HuntHints:
        """A worker tries whether the rows of a plain reference are independent. Zeros may not suit `make`."""
        rows = [name for name, field in fields.items() if field.hunt == "count"]
        is_plain = self._content.get("reference") and not self._content.get("make")
        return HuntHints(far=dict.fromkeys(rows[:1] if is_plain else (), "end"))

    def _one(self, key: str, read: Callable[[Any], Any]) -> Any:
        with blaming(key):
            return None if self._content.get(key) is None else read(self._content[key])

    def _list(self, key: str, read: Callable[[Any], Any]) -> tuple[Any, ...]:
        return self._one(key, lambda given: tuple(map(read, listed(given)))) or ()

    def _each(self, key: str, read: Callable[[Any], Any]) -> dict[str, Any]:
        found = {}
        for name, given in (self._one(key, mapping) or {}).items():
            with blaming(f"{key}.{name}"):
                if not name.isidentifier():
                    raise UsageError("a name may have only letters, digits and _, and may not start with a digit.")
                found[name] = read(mapping(given) if read is dict else given)
        return found

    def _expression(self, given: Any) -> Expression:
        expression = Expression(f"[{', '.join(map(str, given))}]" if isinstance(given, list) else given)
        try:
            for name in (name for name in expression.names if name not in NAMED_VALUES):
                _name_of("field", name, self._names)
        except BadExpression as error:
            raise UsageError(f"{error}.") from error
        return expression

    def _field(self, given: Any) -> Field:
        own = mapping(
            given, ("type", "default", "hunt", "values", "usual", "one_for_each", "multiple_of", "convention")
        )
        default = own.get("default")
        usual = next((name for name in ("bool", "float", "text") if isinstance(default, TYPES[name])), "size")
        if isinstance(own.get("type"), list):
            kind = choice_of(*map(str, own["type"]))
        else:
            kind = TYPES[one_of("type", own.get("type", usual), tuple(TYPES))]
        choices = own.get("convention") or []
        if choices is True:
            choices = own["type"] if isinstance(own.get("type"), list) else [False, True]
        if "one_for_each" in own and own.get("type") != "counts":
            kind = kind | GenericAlias(tuple, (kind, ...))
        return Field(
            kind | None if own.get("default", ...) is None else kind,
            default=None if default is None else convert("default", default, kind),
            required="default" not in own,
            conventions=tuple(convert("convention", each, kind) for each in listed(choices)),
            hunt=own.get("hunt") and one_of("role in a hunt", own["hunt"], ("count", "extent", "breadth")),
            values=self._expression(own["values"]) if "values" in own else None,
            usual=self._expression(own["usual"]) if "usual" in own else None,
            **{key: _name_of("field", own[key], self._names) for key in own.keys() & {"one_for_each", "multiple_of"}},
        )

    def _operand(self, given: Any, usual_dtype: str) -> Operand:
        own = mapping(given, tuple(Operand.__annotations__)) if isinstance(given, dict) else {"shape": given}
        own = {key: value for key, value in own.items() if value is not None}
        if own.get("shape") is None:
            raise UsageError("give its shape, as in [rows, width], or [] for a single number.")
        dtype = own.pop("dtype", usual_dtype)
        own["dtype"] = dtype if dtype in self._names else repr(_tensor_dtype(dtype))
        if isinstance(own.get("axes"), list):
            own["axes"] = [repr(str(axis)) for axis in own["axes"]]
        needed = boolean("needed", own.pop("needed", True))
        return Operand(needed=needed, **{key: self._expression(value) for key, value in own.items()})

    def _condition(self, given: Any) -> Condition:
        own = mapping(given, ("holds", "message")) if isinstance(given, dict) else {"holds": given}
        return Condition(self._expression(own.get("holds")), own.get("message") and str(own["message"]))

    def _halving(self, given: Any) -> Halving:
        own = mapping(given, ("when", "set", "front"))
        changes = {name: self._expression(value) for name, value in mapping(own.get("set"), self._names).items()}
        return Halving(self._expression(own.get("when", True)), changes, boolean("front", own.get("front", False)))


def mapping(given: Any, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(given, dict | None):
        raise UsageError(f"this must be a mapping of names, not {repr(given)[:60]}.")
    return {str(key) if keys is None else _name_of("key", key, keys): value for key, value in (given or {}).items()}


def listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _name_of(kind: str, given: Any, valid: Collection[str]) -> str:
    if str(given) not in valid:
        raise unknown(kind, given, valid)
    return str(given)


def _result_name(given: Any) -> str:
    if not str(given).isidentifier():
        raise UsageError(f"list a name for each result, as in [out, rstd], not {repr(given)[:60]}.")
    return str(given)


def _tensor_dtype(given: Any) -> str:
    return TENSOR_DTYPES[one_of("dtype", str(given).strip().removeprefix("torch."), tuple(TENSOR_DTYPES))]


def _usual_halvings(fields: Mapping[str, Field]) -> tuple[Halving, ...]:
    names = [name for role in ("count", "extent") for name, field in fields.items() if field.hunt == role]
    return tuple(Halving(Expression(f"largest({name}) > 1"), {name: Expression(f"{name} // 2")}) for name in names)


def _negation(given: Any, inputs: Collection[str], outputs: Collection[str]) -> Negation:
    own = mapping(given, ("inputs", "signs"))
    signs = mapping(own.get("signs"), (*outputs, *inputs))
    if any(signs.get(name) not in (1, -1) for name in (*outputs, *signs)):
        raise UsageError("signs must give 1 or -1 for each result.")
    return Negation(tuple(_name_of("input", name, inputs) for name in listed(own.get("inputs"))), signs)


def _hunt_hints(given: Any, fields: Collection[str]) -> HuntHints:
    own = mapping(given, tuple(HuntHints.__annotations__))
    together = tuple(
        tuple(_name_of("field", name, fields) for name in listed(each)) for each in listed(own.get("together"))
    )
    changes = {key: mapping(own.get(key), fields) for key in ("empty", "tight", "slim", "far")}
    for side in changes["far"].values():
        one_of("side", side, ("start", "end"))
    return HuntHints(together, search=own.get("search"), **changes)

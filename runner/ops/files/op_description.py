"""Makes an Op of a description, as a YAML file or a case gives it."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from types import GenericAlias
from typing import Any, TypeVar

from msgspec import UNSET

from runner.core.errors import UsageError, blaming
from runner.numerics.formats import PRECISIONS, TENSOR_DTYPES
from runner.ops.files.hints import Factor, Negation, SpecialInputs
from runner.ops.files.kinds import DERIVED_HUNT, DescribedCode, HandDerived, PlainReference
from runner.ops.files.op_keys import FieldKeys, OpKeys
from runner.opspec.boundaries import NAMED_VALUES
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.fields import COMMON_FIELDS, Count, Dtype, Field, Size, choice_of
from runner.opspec.formulas import ALWAYS, Condition, Formulas, Halving, Operand
from runner.opspec.op import HuntHints, Op
from runner.reading.structs import as_struct
from runner.reading.values import boolean, convert, listed, mapping, name_of, number, one_of, some_of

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
Found = TypeVar("Found")


def described_op(name: str, content: Mapping[str, Any], files: tuple[str, ...] = ()) -> Op:
    keys = as_struct(OpKeys, dict(content))
    reader = _Reader(keys)
    fields = COMMON_FIELDS | reader.each("fields", reader.field)
    if fixed_dtype := reader.one("fixed_dtype", _tensor_dtype):
        fields["dtype"] = Field(Dtype, fixed_dtype)
    derived = {"result_dtype": Expression("out_dtype or dtype")} | reader.each("derived", reader.expression)
    formulas = reader.formulas(fields)
    return Op(
        name=name,
        digest=hashlib.sha256(repr((name, dict(content))).encode()).hexdigest()[:16],
        about=str(keys.about),
        files=files,
        fields=fields,
        fixed_dtype=bool(fixed_dtype),
        derived=derived,
        formulas=formulas,
        hunt=reader.hunt_hints(fields),
        code=reader.code(formulas),
    )


class _Reader:
    """Checks what a type cannot: that each name stands for something."""

    def __init__(self, keys: OpKeys) -> None:
        self._keys = keys
        self._names = [*COMMON_FIELDS, *keys.fields, *keys.derived, "result_dtype"]

    def formulas(self, fields: Mapping[str, Field]) -> Formulas:
        keys = self._keys
        inputs = self.each("inputs", lambda given: self._operand(given, "dtype"))
        # A plain reference shows its results by running, so they have only names here.
        outputs = {} if keys.reference else self.each("outputs", lambda given: self._operand(given, "result_dtype"))
        arguments = self.each("arguments", self.expression)
        optional = [*arguments, *(name for name, operand in inputs.items() if operand.when != ALWAYS)]
        as_none = self._names_in("passed_as_none", "argument", optional)
        traffic_names = [f"bytes_{tensor}" for tensor in (*inputs, *outputs)]
        return Formulas(
            requires=self._list("requires", self._condition),
            inputs=inputs,
            outputs=outputs,
            updates=self._names_in("updates", "input", inputs),
            may_return_updates=keys.may_return_updates,
            arguments=arguments,
            fields_are_arguments=bool(keys.reference),
            always_needed=self._names_in("always_needed", "argument", arguments),
            implicit=self._names_in("implicit", "argument", arguments),
            keep_default=() if keys.reference else tuple(name for name in optional if name not in as_none),
            flops=self.one("flops", self.expression),
            backward_flops=self.one("backward_flops", self.expression),
            bytes_moved=self.one("bytes", lambda given: self.expression(given, traffic_names)),
            halvings=self._list("half", self._halving) or _usual_halvings(fields),
        )

    def code(self, formulas: Formulas) -> DescribedCode:
        keys = self._keys
        names = self._list("outputs", _result_name) if keys.reference and keys.outputs else ()
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"outputs: two results are named {repeated[0]}.")
        results = formulas.outputs or names or ["out"]
        hints: dict[str, Any] = {
            "negation": self.one("negation", lambda given: _negation(given, formulas.inputs, results)),
            "factor": self.one("factor", lambda given: self._factor(given, results)),
            "precisions": self.one("precisions", lambda given: some_of("precision", given, PRECISIONS)) or (),
        }
        if not keys.reference:
            return HandDerived(module=str(keys.module), **hints)
        special = self.each("probes", self._special_inputs)
        with blaming("random"):
            seeds = [*keys.fields, *formulas.inputs]
            random = name_of("field or input", keys.random, seeds) if isinstance(keys.random, str) else keys.random
        return PlainReference(
            random=random,
            reference=keys.reference,
            result_names=names,
            make=keys.make,
            undefined=keys.undefined,
            special_inputs=special,
            **hints,
        )

    def hunt_hints(self, fields: Mapping[str, Field]) -> HuntHints:
        keys, usual = self._keys, DERIVED_HUNT if self._keys.reference else HuntHints()
        if keys.hunt:
            with blaming("hunt"):
                return _hunt_hints(keys.hunt, fields, usual)
        # A worker tries whether the rows of a plain reference are independent, and whether it takes zeros.
        rows = [name for name, field in fields.items() if field.hunt == "count"]
        return replace(usual, far={rows[0]: "end"}) if rows and keys.reference else usual

    def one(self, key: str, read: Callable[[Any], Found]) -> Found | None:
        with blaming(key):
            return None if getattr(self._keys, key) is None else read(getattr(self._keys, key))

    def each(self, key: str, read: Callable[[Any], Found]) -> dict[str, Found]:
        found = {}
        for name, given in (self.one(key, mapping) or {}).items():
            with blaming(f"{key}.{name}"):
                if not name.isidentifier():
                    raise UsageError("a name may have only letters, digits and _, and may not start with a digit.")
                found[name] = read(given)
        return found

    def expression(self, given: Any, further_names: Collection[str] = ()) -> Expression:
        expression = Expression(f"[{', '.join(map(str, given))}]" if isinstance(given, list) else given)
        try:
            for name in expression.names:
                if name not in NAMED_VALUES:
                    name_of("field", name, [*self._names, *further_names])
        except BadExpression as error:
            raise UsageError(f"{error}.") from error
        return expression

    def field(self, given: Any) -> Field:
        keys = as_struct(FieldKeys, given)
        kind, choices = _type_of(keys), keys.convention or []
        if choices is True:
            choices = keys.type if isinstance(keys.type, list) else [False, True]
        return Field(
            kind | None if keys.default is None else kind,
            default=None if keys.default in (None, UNSET) else convert("default", keys.default, kind),
            required=keys.default is UNSET,
            conventions=tuple(convert("convention", each, kind) for each in listed(choices)),
            hunt=keys.hunt and one_of("role in a hunt", keys.hunt, ("count", "extent", "breadth")),
            values=None if keys.values is None else self.expression(keys.values),
            usual=None if keys.usual is None else self.expression(keys.usual),
            one_for_each=keys.one_for_each and name_of("field", keys.one_for_each, self._names),
            multiple_of=keys.multiple_of and name_of("field", keys.multiple_of, self._names),
        )

    def _list(self, key: str, read: Callable[[Any], Found]) -> tuple[Found, ...]:
        with blaming(key):
            return tuple(map(read, listed(getattr(self._keys, key))))

    def _names_in(self, key: str, kind: str, valid: Collection[str]) -> tuple[str, ...]:
        return self._list(key, lambda given: name_of(kind, given, valid))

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
        return Operand(needed=needed, **{key: self.expression(value) for key, value in own.items()})

    def _condition(self, given: Any) -> Condition:
        own = mapping(given, ("holds", "message")) if isinstance(given, dict) else {"holds": given}
        return Condition(self.expression(own.get("holds")), own.get("message") and str(own["message"]))

    def _halving(self, given: Any) -> Halving:
        own = mapping(given, ("when", "set", "front"))
        changes = {name: self.expression(value) for name, value in mapping(own.get("set"), self._names).items()}
        return Halving(self.expression(own.get("when", True)), changes, boolean("front", own.get("front", False)))

    def _special_inputs(self, given: Any) -> SpecialInputs:
        own = mapping(given, ("words", "argument")) if isinstance(given, dict) else {"words": given}
        return SpecialInputs(
            str(own.get("words")), own.get("argument") and name_of("field", own["argument"], self._names)
        )

    def _factor(self, given: Any, results: Collection[str]) -> Factor:
        own = mapping(given, ("name", "value", "result", "causes"))
        name, result = (
            name_of("field", own.get("name"), self._keys.fields),
            name_of("result", own.get("result"), results),
        )
        causes = {number("each factor", factor): str(cause) for factor, cause in mapping(own.get("causes")).items()}
        return Factor(name, self.expression(own.get("value", name)), result, causes)


def _type_of(keys: FieldKeys) -> Any:
    if isinstance(keys.type, list):
        kind = choice_of(*map(str, keys.type))
    else:
        usual = next((name for name in ("bool", "float", "text") if isinstance(keys.default, TYPES[name])), "size")
        kind = TYPES[one_of("type", keys.type or usual, tuple(TYPES))]
    return kind | GenericAlias(tuple, (kind, ...)) if keys.one_for_each and keys.type != "counts" else kind


def _result_name(given: Any) -> str:
    if not str(given).isidentifier():
        raise UsageError(f"list a name for each result, as in [out, rstd], not {repr(given)[:60]}.")
    return str(given)


def _tensor_dtype(given: Any) -> str:
    return TENSOR_DTYPES[one_of("dtype", given, tuple(TENSOR_DTYPES))]


def _usual_halvings(fields: Mapping[str, Field]) -> tuple[Halving, ...]:
    names = [name for role in ("count", "extent") for name, field in fields.items() if field.hunt == role]
    return tuple(Halving(Expression(f"largest({name}) > 1"), {name: Expression(f"{name} // 2")}) for name in names)


def _negation(given: Any, inputs: Collection[str], outputs: Collection[str]) -> Negation:
    own = mapping(given, ("inputs", "signs"))
    signs = mapping(own.get("signs"), (*outputs, *inputs))
    if any(signs.get(name) not in (1, -1) for name in (*outputs, *signs)):
        raise UsageError("signs must give 1 or -1 for each result.")
    return Negation(tuple(name_of("input", name, inputs) for name in listed(own.get("inputs"))), signs)


def _hunt_hints(given: Any, fields: Collection[str], usual: HuntHints) -> HuntHints:
    own = mapping(given, ("together", "empty", "tight", "slim", "far", "search"))
    together = tuple(
        tuple(name_of("field", name, fields) for name in listed(each)) for each in listed(own.get("together"))
    )
    changes: dict[str, Any] = {key: mapping(own.get(key), fields) for key in ("empty", "tight", "slim", "far")}
    for side in changes["far"].values():
        one_of("side", side, ("start", "end"))
    return replace(usual, together=together, search=own.get("search"), **changes)

"""The keys of an op's file. The manual's tables are written from these."""

from typing import Annotated, Any

from msgspec import UNSET, Struct

from runner.reading.structs import Text, Texts, meaning

Names = dict[str, Any]


class FieldKeys(Struct):
    type: Annotated[
        Texts | None,
        meaning(
            "`size` (at least 1, the default), `count`, `counts`, `int`, `float`, `bool`, `text`, "
            "`any`, or a list of names"
        ),
    ] = None
    default: Annotated[Any, meaning("Makes it optional")] = UNSET
    hunt: Annotated[
        str | None,
        meaning("`count` for equal pieces of work, `extent` for an axis that is walked in tiles, `breadth` for heads"),
    ] = None
    values: Annotated[Any, meaning("What a hunt tries")] = None
    usual: Annotated[Any, meaning("What real models use, which a hunt tries early and in pairs")] = None
    multiple_of: Annotated[str | None, meaning("A field that must divide it")] = None
    one_for_each: Annotated[str | None, meaning("It may be a list, whose length is this other field")] = None
    convention: Annotated[Any, meaning("`true` or a list, if libraries differ on it")] = None


class OpKeys(Struct):
    about: Annotated[Text, meaning("One sentence on what it computes")] = ""
    like: Annotated[Texts, meaning("Op files whose fields, tensors and conditions it starts from")] = ""
    fields: Annotated[Names, meaning("What a case sets, each with the keys below")] = {}
    fixed_dtype: Annotated[str | None, meaning("Its only dtype; a case's is then ignored")] = None
    derived: Annotated[Names, meaning("Named expressions over the fields")] = {}
    requires: Annotated[Any, meaning("Conditions on the fields, each alone or as `holds` with a `message`")] = None
    inputs: Annotated[Names, meaning("Its tensors, [as in a case](references.md#the-case-file)")] = {}
    outputs: Annotated[Any, meaning("With `reference`, the names of the results. With `module`, their tensors")] = None
    updates: Annotated[Any, meaning("Inputs that are overwritten, and so are results too")] = None
    may_return_updates: Annotated[bool, meaning("Whether a kernel may return their new values instead")] = False
    reference: Annotated[str | None, meaning("A plain PyTorch function, from which the budget is derived")] = None
    make: Annotated[str | None, meaning("A function that gives inputs for which noise will not do")] = None
    undefined: Annotated[str | None, meaning("A function that masks unused slots, [as in a case](inputs.md)")] = None
    random: Annotated[
        bool | str,
        meaning("`true` if the reference [draws random numbers](random.md), or the argument that seeds them"),
    ] = False
    probes: Annotated[
        Names,
        meaning(
            'Values for `make`\'s argument `probe`, each with `words` that follow "wrong", and perhaps the `argument` '
            "that a kernel must name to get them"
        ),
    ] = {}
    module: Annotated[
        str | None, meaning("For a built-in op, in place of `reference`: the module with its `DEFINITION`")
    ] = None
    arguments: Annotated[Names, meaning("Expressions for the arguments that are no tensors")] = {}
    always_needed: Annotated[Any, meaning("Arguments that every kernel must name")] = None
    implicit: Annotated[Any, meaning("Arguments that your kernel need not name, as its tensors show them")] = None
    passed_as_none: Annotated[
        Any,
        meaning(
            "With `module`: arguments that are None while unset. Any other then leaves the kernel's own default alone"
        ),
    ] = None
    flops: Annotated[Any, meaning("An expression; with `reference`, its matmuls are counted otherwise")] = None
    backward_flops: Annotated[Any, meaning("An expression; by default, twice `flops`")] = None
    bytes: Annotated[
        Any, meaning("The least traffic, with `bytes_NAME` for each tensor; by default, every tensor once")
    ] = None
    precisions: Annotated[Any, meaning("The values of `precision=` that a diagnosis may suggest")] = None
    negation: Annotated[
        Names | None,
        meaning(
            "With `module`: `inputs` whose negation multiplies each result by its entry in `signs`. "
            "That saves references"
        ),
    ] = None
    factor: Annotated[
        Names | None,
        meaning(
            "With `module`, a field that kernels get wrong by a factor: its `name`, its `value`, the `result` that "
            "shows it, and known `causes`"
        ),
    ] = None
    half: Annotated[
        Any,
        meaning(
            "Ways to halve a shape for `resize`: `when`, the fields to `set`, and whether that is "
            "the `front` of each tensor"
        ),
    ] = None
    hunt: Annotated[
        Names | None,
        meaning(
            "Fields to vary `together`; values that make a shape `empty`, `tight` or `slim`; fields "
            "that go `far`, each with "
            "the `start` or the `end` to check; a `search` class"
        ),
    ] = None
    example: Annotated[Any, meaning("A small case, which gets the op's name")] = None
    kernels: Annotated[Any, meaning("For each backend, names with their `module:function`, the default first")] = None

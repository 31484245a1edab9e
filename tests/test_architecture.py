"""The engine treats all ops alike.

Only the folders of ops and benchmarks know what kinds there are, or what they hold.
"""

import ast

import pytest

from runner.ops.files.op_files import op_named
from runner.opspec.fields import COMMON_FIELDS
from runner.reading.library import Library
from tests.conftest import ROOT
from tests.jobs import OPS

# An importer's whole job is to turn another project's names into those of our ops and fields.
KNOW_OPS = ("ops/", "benchmarks/", "importers/")
# These run our own example cases, as a user would.
RUN_EXAMPLES = ("doctor/", "conformance.py")
ENGINE = {
    name: ast.parse(path.read_text())
    for path in sorted((ROOT / "runner").rglob("*.py"))
    if not (name := path.relative_to(ROOT / "runner").as_posix()).startswith(KNOW_OPS + RUN_EXAMPLES)
}
# Words that some op uses too, with another meaning in these files.
HOMONYMS = {
    "alpha": ["report/html/charts.py"],  # an opacity
    "batch": ["core/record.py", "sweep/batches.py"],  # a cluster's
    # Torch's functions, in the lists of its autocast.
    **{name: ["standalone/placement.py"] for name in ("cross_entropy", "layer_norm", "normalize", "softmax")},
    # The names that torch.nn gives to parameters.
    **{name: ["harness/weight_matching.py"] for name in ("weight", "bias")},
    "gate": ["core/record.py", "execution/timing_step.py"],  # min_speedup's
    "hidden": ["cli/listing.py"],  # a column of the table of models
    # The key out=, torch's own argument, and the buffer that any kernel may name.
    "out": [
        *("config/keys.py", "config/settings.py", "numerics/derived/as_written.py", "numerics/derived/operators.py"),
        *("standalone/calling.py", "standalone/signatures.py", "sweep/inspection.py", "numerics/random/drawing.py"),
    ],
    "rows": ["numerics/random/distribution.py"],  # a word of a sentence
    "scale": ["report/html/charts.py"],  # of an axis
    "sinks": ["core/checks.py"],  # a check
    "sorted": ["numerics/derived/recording.py"],  # an argument of torch.topk
    "target": ["cli/jaxbench.py"],  # a function to call
    "top_k": ["api/pickling.py"],  # a key of Triton's autotuner
}


def names_in_ops():
    """Without the fields that all ops have, and `values`, which is a family of checks and a member of every shape."""
    ops = [op_named(Library(), name) for name in OPS]
    groups = [
        (op.fields, op.derived, op.formulas.inputs, op.formulas.outputs, getattr(op.code, "result_names", ()))
        for op in ops
    ]
    return {*OPS, *(name for group in groups for names in group for name in names)} - {
        *COMMON_FIELDS,
        "result_dtype",
        "values",
    }


def kinds_of_op():
    """The names of all subclasses of Code, wherever they are defined."""
    classes = [
        node
        for path in (ROOT / "runner").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    ]
    kinds = {"Code"}
    while more := {node.name for node in classes if kinds & set(map(ast.unparse, node.bases))} - kinds:
        kinds |= more
    return kinds - {"Code"}


def named_in(tree):
    """Each word that stands alone in quotes, and each attribute of a shape."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) > 1:
            yield node.value
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("shape"):
            yield node.attr


def kinds_asked_in(tree, kinds):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in (
            "isinstance",
            "issubclass",
            "type",
            "hasattr",
            "getattr",
        ):
            words = {getattr(each, "id", getattr(each, "attr", None)) for each in ast.walk(node)}
            if words & {*kinds, "code"}:
                yield ast.unparse(node)
        elif isinstance(node, ast.Compare) and any(
            ast.unparse(each).endswith((".code", ".builder")) for each in [node.left, *node.comparators]
        ):
            yield ast.unparse(node)


def test_the_engine_names_no_op_field_or_tensor():
    theirs = names_in_ops()
    found = {(file, name) for file, tree in ENGINE.items() for name in named_in(tree) if name in theirs}
    assert found == {(file, name) for name, files in HOMONYMS.items() for file in files}


def test_the_engine_never_asks_what_kind_an_op_is():
    kinds = kinds_of_op()
    assert kinds >= {"HandDerived", "CaseReference", "Samples", "PythonClass", "KernelBenchCode", "DefinitionCode"}
    assert not [(file, question) for file, tree in ENGINE.items() for question in kinds_asked_in(tree, kinds)]


@pytest.mark.parametrize("line", ["isinstance(op.code, Samples)", "op.code.builder == 'x'", "hasattr(op.code, 'make')"])
def test_such_a_question_would_be_noticed(line):
    assert list(kinds_asked_in(ast.parse(line), {"Samples"}))


def test_such_a_name_would_be_noticed():
    assert set(named_in(ast.parse("job.shape.head_dim, results['lse']"))) & names_in_ops() == {"head_dim", "lse"}

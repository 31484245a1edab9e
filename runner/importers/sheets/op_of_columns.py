"""Tells the op of a sheet that names none."""

import logging
from functools import lru_cache

from runner.core.errors import UsageError
from runner.ops.files.field_names import field_meant
from runner.ops.files.op_files import names_of_ops, op_named
from runner.opspec.op import Op
from runner.reading.library import Library

_log = logging.getLogger(__name__)


@lru_cache(256)
def op_of_columns(library: Library, columns: tuple[str, ...]) -> Op | None:
    """Finds the one op that these columns fit. Of the matmuls, it takes the plain one."""

    def fits(op: Op) -> bool:
        try:
            meant = {field_meant(column, op.keys, of_one_op=True) for column in columns}
        except UsageError:
            return False
        return not meant & {None, "op"} and all(
            name in (*meant, "dtype") for name, each in op.fields.items() if each.required
        )

    ops = [op for name in names_of_ops(library) if fits(op := op_named(library, name))]
    if "gemm" in (op.name for op in ops):
        ops = [op_named(library, "gemm")]
    if len(ops) != 1:
        return None
    _log.info(f"note: rows with {', '.join(columns)} are taken for the op {ops[0].name}. case.op= chooses another.")
    return ops[0]

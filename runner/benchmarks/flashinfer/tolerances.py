"""The rules by which FlashInfer-Bench and SOL-ExecBench themselves compare one result."""

import math

from torch import Tensor

from runner.benchmarks.flashinfer.reader import SOL_FORMAT, DefinitionCode
from runner.benchmarks.flashinfer.schema import Tolerance

# FlashInfer-Bench's absolute and relative tolerance, and the share of a mixture of experts' result that must meet it.
FLASHINFER_TOLERANCE, MOE_SHARE = 0.01, 0.95


def upstream_verdict(code: DefinitionCode, found: Tensor, wanted: Tensor) -> tuple[bool, float, float]:
    """Gives whether the result passes, and its largest absolute and relative error."""
    if code.format == SOL_FORMAT:
        return _by_sol(found, wanted, (code.workload and code.workload.tolerance) or Tolerance())
    error = (found - wanted).abs()
    relative = error / (wanted.abs() + 1e-8)
    wrong = ((error > FLASHINFER_TOLERANCE) & (relative > FLASHINFER_TOLERANCE)).double().mean()
    allowed = 1 - MOE_SHARE if code.definition.op_type == "moe" else 0
    return bool(found.isfinite().all() and wrong <= allowed), float(error.max()), float(relative.max())


def _by_sol(found: Tensor, wanted: Tensor, rule: Tolerance) -> tuple[bool, float, float]:
    if rule.allow_negative_inf:
        both = found.isneginf() & wanted.isneginf()
        found, wanted = found.masked_fill(both, 0), wanted.masked_fill(both, 0)
    error = (found - wanted).abs()
    right = (error <= rule.max_atol + rule.max_rtol * wanted.abs()).double().mean()
    passed = error.isfinite().all() and right >= rule.required_matched_ratio and (found.any() or not wanted.any())
    relative = error / wanted.abs().clamp(min=rule.max_atol)
    return bool(passed and error.max() <= (rule.max_error_cap or math.inf)), float(error.max()), float(relative.max())

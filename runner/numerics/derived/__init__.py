"""An error budget for each element, derived from a plain PyTorch reference.

1. The reference runs with every float held in float64, while `x.dtype` still shows the declared dtype. Fused operators
   are first split into their steps. This gives the expected value.
2. It runs four more times, and each step makes at random the roundings that it may. The spread of these runs is the
   element's deviation. A gradient's is doubled.
3. Each element must lie within half a last place plus six deviations. Over the whole result, the RMS of error over
   deviation must stay under about 1.5, and there must be no common factor.
4. Before a kernel fails, up to 64 runs are drawn, and ties are resolved. Sixteen more runs with twice the noise find
   elements whose error is rare but large, as when the winner of a sharp softmax changes.

A large case is worked in blocks of rows, if the reference gives the same result block by block.
"""

from runner.numerics.derived.derivation import Derived, LowerBound
from runner.numerics.derived.wide_mode import RandomReference

__all__ = ["Derived", "LowerBound", "RandomReference"]

"""An error budget for each element, derived from a plain PyTorch reference. docs/budget.md explains the method.

1. The reference is recorded with every float held in float64, while `x.dtype` still shows the declared dtype. That
   gives the expected values, and a tape of plain steps (recording.py).
2. How values flow between the steps tells where a kernel may round to half precision (dataflow.py).
3. Replays of the tape make those roundings at random (noisy_replay.py). Their spread gives the budgets (spread.py).
4. A budget starts at its lower bound, and gets as many replays as it takes to pass or fail a kernel (derivation.py).
   Before one fails, ties are resolved (ties.py), and constants may have been rounded (directions.py).

All of it runs on the device that holds the inputs (standalone/placement.py).
"""

from runner.numerics.derived.derivation import Derived
from runner.numerics.derived.recorded import Recorded
from runner.numerics.derived.recording import RandomReference

__all__ = ["Derived", "RandomReference", "Recorded"]

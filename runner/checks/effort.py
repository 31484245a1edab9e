"""How much checking a job gets. A costly case makes fewer calls, and a hunt's trial is in a hurry."""

import math
from dataclasses import dataclass
from time import monotonic

from runner.core.job import Job
from runner.opspec.outline import Outline
from runner.opspec.tensors import total_bytes

# A case's cost is its tensors or its FLOPs in these units, whichever is more. Above 1, the probes share one input.
COST_BYTES, COST_FLOPS = 2**27, 4e9
# A derived budget runs its reference several times, so its units are smaller.
COST_REPLAYED_ELEMENTS, COST_REPLAYED_STEPS = 2**22, 1000
# A hunt has hundreds of shapes to try, so there the probes share one input above 4 MiB or 125 MFLOP.
HUNT_COST_FACTOR = 32
# A device that runs the reference too is taken to be so many times faster, except at launching steps. Measuring that
# would make a job's checks depend on what had run before it.
DEVICE_SPEEDUP = 32
# A fault that shows in one call of five escapes 21 calls less than once in a hundred.
CALLS = 21
# A costly case repeats its calls only up to this many divided by its cost.
CALLS_TIMES_COST = 42
# The same for its calls with one probe in the first and last rows, if only their blocks need the reference, and if not.
EDGE_CALLS_TIMES_COST = {True: 64, False: 8}


@dataclass
class Effort:
    cost: float
    edge_calls: int
    blended: bool  # whether the probes share one input
    is_brief: bool  # whether it does only as much as it takes to keep a wrong kernel from being timed
    stops_at_first: bool  # finding
    is_hurried: bool  # whether it only needs a verdict, and leaves out whatever would explain one or make it surer
    deadline: float

    @classmethod
    def of(cls, job: Job, outline: Outline, is_on_device: bool) -> "Effort":
        work, trial = outline.cost, job.trial
        cost = max(
            total_bytes(outline.layout.inputs) / COST_BYTES,
            (work.flops + (work.backward_flops or 0)) / COST_FLOPS,
            work.replayed_elements / COST_REPLAYED_ELEMENTS,
        ) / (DEVICE_SPEEDUP if is_on_device else 1)
        cost = max(cost, work.replayed_steps / COST_REPLAYED_STEPS) * (HUNT_COST_FACTOR if trial else 1)
        return cls(
            cost,
            edge_calls=0 if trial else int(EDGE_CALLS_TIMES_COST[work.is_in_blocks] / max(1, cost)),
            blended=cost > 1,
            is_brief=job.task == "perf" or bool(trial and trial.is_one_call),
            stops_at_first=job.fail_fast or trial is not None,
            is_hurried=trial is not None,
            deadline=monotonic() + (trial.seconds if trial else math.inf),
        )

    @property
    def calls(self) -> int:
        """Counts the calls that a job makes at least, if it has the time."""
        return int(min(CALLS, CALLS_TIMES_COST // max(1, self.cost)))

    @property
    def explains_fully(self) -> bool:
        """Tells whether a diagnosis may spend many further references."""
        return not (self.blended or self.is_hurried)

    def is_out_of_time(self) -> bool:
        return monotonic() > self.deadline

"""One distinct failure of a hunt, and the files that it leaves in the run folder."""

from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from runner.config.overrides import can_be_spelt
from runner.core.job import Case, Job
from runner.core.record import HuntFailure
from runner.hunt.space import has_zero
from runner.hunt.trials import Trial
from runner.opspec.shape import Shape
from runner.reading.values import plain_data
from runner.report.text import plain, shape_text
from runner.store.run_folder import RunFolder
from runner.workers.pool import Pool
from runner.workers.requests import Request

SECONDS_TO_WRITE = 120
WRITE_REPRO = "runner.hunt.repro.script:write_repro"  # by name, as it imports torch


@dataclass
class FoundFailure:
    trial: Trial  # the smallest so far
    job: Job  # with the waivers that it was found under
    essentials: dict[str, Any] = field(default_factory=dict)  # the fields that it depends on, with values that pass
    boundary: str | None = None  # None if shrinking was cut short
    confirmations: list[Trial] = field(default_factory=list)  # in fresh workers

    def repeats(self, earlier: "FoundFailure") -> bool:
        if self.trial.signature != earlier.trial.signature or self.job.skip_checks != earlier.job.skip_checks:
            return False
        return self.trial.shape == earlier.trial.shape or self._cause() == earlier._cause()

    def _cause(self) -> dict[str, bool]:
        return {name: has_zero(self.trial.shape[name]) for name in self.essentials}

    def would_hang(self, shape: Shape) -> bool:
        """Whether the shape is likely to hang in the same way, which would cost a whole timeout."""

        def alike(ours: Any, theirs: Any, passing: Any) -> bool:
            return has_zero(theirs) if has_zero(ours) else theirs != passing

        pairs = [(self.trial.shape[name], shape[name], value) for name, value in self.essentials.items()]
        return self.trial.record.status == "timeout" and bool(pairs) and all(alike(*each) for each in pairs)


def write_up(failure: FoundFailure, number: int, hunt_job: Job, pool: Pool, folder: RunFolder) -> HuntFailure:
    """Write the case file and the repro script, and give the failure's entry in the record."""
    shape, record = failure.trial.shape, failure.trial.record
    flaky = any(trial.kind != "failed" or "repeat" in trial.checks for trial in [failure.trial, *failure.confirmations])
    boundary = (
        failure.boundary or f"{failure.trial.verb} at {shape_text(shape.fields())}, which may not be the smallest"
    )
    boundary += failure.trial.remark
    if flaky:
        boundary += "; only in some runs (flaky)"

    stem = f"repro/{shape.op.name}_{hunt_job.id}_{number}"
    case_file, script = folder.path / f"{stem}.yaml", folder.path / f"{stem}.py"
    case_file.parent.mkdir(exist_ok=True)
    fields = (
        {"op": shape.op.name, **plain_data(shape.op.code.case_keys())}
        | ({} if shape.op.fixed_dtype else {"dtype": shape.dtype})
        | plain_data(shape.fields())
    )
    text = yaml.safe_dump(
        fields, sort_keys=False, default_flow_style=None if any(isinstance(v, list) for v in fields.values()) else False
    )
    case_file.write_text(f"# {plain(hunt_job.kernel.name)} {boundary}.\n{text}", encoding="utf-8")

    job = replace(failure.job, case=Case(case_file.stem, shape, (f"+case={case_file}",)))
    about = {"record": record, "boundary": boundary, "flaky": flaky, "script": script.absolute()}
    [(_, written)] = pool.map([Request(WRITE_REPRO, job, folder.log_for(hunt_job), SECONDS_TO_WRITE, about)])
    return HuntFailure(
        status=record.status,
        reason=record.reason,
        failed_checks=failure.trial.checks,
        boundary=boundary,
        smallest=shape.fields(),
        fully_shrunk=failure.boundary is not None,
        flaky=flaky,
        case_file=f"{stem}.yaml",
        repro=f"{stem}.py" if written is True else None,
        rerun=job.command() if can_be_spelt(job.options) else None,
    )

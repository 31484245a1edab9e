"""Builds and runs jobs in this process, for tests that need no isolation."""

from dataclasses import replace
from functools import cache

from runner.config.matrix import Matrix
from runner.config.overrides import Assignment
from runner.config.sweep_points import make_point
from runner.core.crash_context import CrashContext
from runner.core.job import TrialLimit
from runner.execution.executor import Executor
from runner.harness.input_set import InputSet
from runner.harness.master_inputs import MasterInputs
from runner.harness.terms import Terms, arithmetic_for
from runner.ops.draw import RANDOM
from runner.ops.files.op_files import names_of_ops
from runner.reading.library import Library
from runner.store.results import as_dict

OPS = names_of_ops(Library())


@cache
def _matrix():
    return Matrix(Library())


def make_job(case, fields=None, **keys):
    """`case` is a bundled name, and `fields` override it."""
    keys = {"case": case, "task": "accuracy"} | keys | {f"case.{name}": value for name, value in (fields or {}).items()}
    job = next(_matrix().jobs_of(make_point({}, [Assignment(key, value) for key, value in keys.items()])))
    assert not job.case.impossible, job.case.impossible
    return job


def run_job(case, fields=None, **keys):
    return as_dict(Executor().run(make_job(case, fields, **keys)))


def as_trial(job, **limit):
    """Makes it one of a hunt's trials."""
    return replace(job, trial=TrialLimit(**limit))


def problem_of(job):
    return Executor().build(job)


def master_of(job):
    problem = problem_of(job)
    return MasterInputs(problem, Terms(arithmetic_for(problem), job.seed), CrashContext())


def loaded(job, probe=RANDOM, number=0):
    """The master copy of one set of inputs, with its answer."""
    master = master_of(job)
    master.load(InputSet(master.problem, probe, number, master.terms.arithmetic))
    return master

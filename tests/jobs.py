"""Builds and runs jobs in this process, for tests that need no isolation."""

from functools import cache

from runner.config.matrix import Matrix
from runner.config.overrides import Assignment
from runner.config.readers.library import Library
from runner.config.readers.op_files import names_of_ops
from runner.config.sweep_points import make_point
from runner.store.results import as_dict
from runner.tasks.execute import Executor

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

import contextlib

import pytest

from runner.workers.fork_server import ForkServer


@pytest.fixture(scope="package")
def server():
    """Of their own, as problems make it import torch's compiler."""
    with contextlib.closing(ForkServer()) as server:
        yield server

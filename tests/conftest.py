import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit an ignored one
pytest.register_assert_rewrite("harness")
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

from harness import Processes  # noqa: E402


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture(scope="module")
def gnb(tmp_path_factory):
    """One gNB for all tests of a module."""
    with Processes(tmp_path_factory.mktemp("gnb")) as processes:
        yield processes.start_gnb()

import gc
import sys

import pytest
from hypothesis import HealthCheck, settings

import stepmark as sm

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")


@pytest.fixture
def counted():
    """Starts from a device with no pending work, and tells how far a counter has moved since."""
    sys.last_traceback = sys.last_value = None
    gc.collect()
    sm.discard()
    sm.mark_step()
    sm.wait()
    before = sm.counters()
    return lambda name: sm.counters()[name] - before[name]

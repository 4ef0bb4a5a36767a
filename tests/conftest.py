import pytest
from hypothesis import settings

from tests.support.isolation import isolated
from tests.support.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home():
    with isolated() as home:
        yield home


@pytest.fixture
def rig(home):
    with Rig() as rig:
        yield rig
        assert not rig.engine.pipeline.counters["failures"]

import pytest

from tests.images.pictures import watcher
from tests.support.rig import Rig


@pytest.fixture
def rig():
    with Rig(watcher, enable=["image-strip"]) as rig:
        yield rig
        assert not rig.extension("image-strip").counters["failures"]
        assert not rig.engine.pipeline.counters["failures"]


@pytest.fixture
def chat(rig):
    return rig.chat()

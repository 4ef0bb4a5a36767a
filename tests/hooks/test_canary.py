import pytest

from tests.hooks.support import Session


@pytest.mark.parametrize("source", ["startup", "clear"])
def test_a_fresh_session_gets_the_same_rule_each_time(session, source):
    said = session.start(source).model
    assert "**cachefix · t<N> · ctx ok**" in said
    assert f"<{session.tag}>" in said.partition("TRIP")[2]
    assert session.start(source).model == said


@pytest.mark.parametrize("source", ["resume", "compact"])
def test_it_is_not_renewed(session, source):
    assert session.start(source).silent


def test_it_can_be_named_or_switched_off(project):
    assert "**Zoë {x} · t<N>" in Session(project, CANARY_NAME="Zoë {x}").start().model
    assert Session(project, CANARY="0").start().silent


@pytest.mark.parametrize("choice", [{"hooks": ["canary"]}, {"HANDOFF_HOURS": "0"}])
def test_it_names_no_handoff_that_would_never_load(project, choice):
    said = Session(project, **choice).start().model
    assert "TRIP" in said
    assert "handoff" not in said

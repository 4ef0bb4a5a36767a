import pytest

from tests.hooks.support import Session, call


def test_the_user_is_told_once_and_the_model_never(session):
    answer = session.add(call(160_000, ago=7300)).prompt()
    assert list(answer.json) == ["systemMessage"]
    assert "after 2h 01m idle" in answer.user
    assert "160k tokens (about $0.60 " in answer.user
    assert "No handoff is waiting" in answer.user
    assert session.prompt().silent
    assert session.add(call(170_000, ago=400)).prompt().user


@pytest.mark.parametrize(
    "rows",
    [
        lambda: [call(160_000, ago=200)],
        lambda: [call(160_000, ago=3000, tier="1h")],
        lambda: [call(150_000, ago=3100, tier="1h"), call(160_000, ago=3000, written=0)],
        lambda: [call(60_000, ago=90_000)],
        lambda: [call(160_000, timestamp=None)],
    ],
)
def test_a_warm_or_small_conversation_brings_no_notice(session, rows):
    assert session.add(*rows()).prompt().silent


def test_an_hour_long_cache_costs_more_to_rebuild(session):
    assert "$0.96" in session.add(call(160_000, ago=3700, tier="1h")).prompt().user


def test_a_resume_uses_the_clients_figures_and_covers_the_next_prompt(session):
    session.add(call(160_000, ago=7300))
    handed = {"context_tokens": 161_000, "estimated_cache_write_usd": 1.234}
    assert session.start("resume", prompt_cache_likely_expired=False, **handed).silent
    said = session.start("resume", prompt_cache_likely_expired=True, **handed).user
    assert "161k tokens (about $1.23 " in said
    assert session.prompt().silent


def test_a_waiting_handoff_is_named_and_not_used_up(session):
    session.add(call(160_000, ago=7300)).write_handoff(hours_ago=2)
    assert f"2h 00m ago is waiting in {session.handoff}" in session.start("resume").user
    assert "<handoff>" in session.successor().start("clear").model


def test_an_unknown_model_is_not_free(project):
    session = Session(project, hooks=["expiry"]).add(call(160_000, ago=7300, model="house-model"))
    assert session.prompt().user.endswith("160k tokens (this model is unpriced).")


def test_a_client_that_may_hide_it_on_resume_gets_it_again_at_the_prompt(session):
    assert session.add(call(160_000, ago=7300)).start("resume").user
    assert session.prompt().user


def test_a_fork_is_told_at_its_start_and_not_again(session):
    given = {"context_tokens": 161_000, "estimated_cache_write_usd": 1.2, "seconds_since_last_response": 7300}
    assert "after 2h 01m idle" in session.start("fork", prompt_cache_likely_expired=True, **given).user
    assert session.add(call(160_000, ago=7300)).prompt().silent


def test_a_fork_outside_a_terminal_is_told_with_its_first_prompt(project):
    session = Session(project, CLAUDE_CODE_ENTRYPOINT="sdk-cli")
    session.start("fork", prompt_cache_likely_expired=True, context_tokens=161_000)
    assert "This prompt pays again to cache 161k" in session.prompt().user
    assert session.prompt().silent

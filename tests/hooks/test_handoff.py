"""Asking for a handoff, and keeping it out of commits."""

import subprocess

import pytest

from tests.hooks.support import Session, call
from tests.support import needs


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output([needs.program("git"), *identity, "-C", folder, *arguments], text=True)


def test_a_handoff_is_asked_for_once_above_the_limit_and_not_as_an_error(session):
    assert session.add(call(200_000)).stop().silent
    asked = session.add(call(200_001)).stop()
    assert "decision" not in asked.json
    assert f"<{session.tag}>" in asked.model
    assert "is writing a handoff" in asked.user
    assert session.add(call(400_000)).stop().silent


@pytest.mark.parametrize("version", ["2.1.162", None])
def test_a_client_that_ignores_feedback_on_stop_is_blocked_instead(session, version):
    asked = session.add(call(250_000, version=version)).stop()
    assert (asked.json["decision"], asked.model) == ("block", "")
    assert f"<{session.tag}>" in asked.json["reason"]


def test_notes_in_the_reply_are_saved_and_their_loading_is_announced(session):
    session.add(call(250_000)).stop()
    reply = session.reply_with("Next: naïve\n\n    indented")
    saved = session.stop(
        stop_hook_active=True, last_assistant_message=reply, cwd=str(session.project / "sub")
    )
    assert list(saved.json) == ["systemMessage"]
    assert f"saved in {session.handoff}" in saved.user
    started = session.successor().start("clear")
    assert "<handoff>\nNext: naïve\n\n    indented\n</handoff>" in started.model
    assert f"loaded the handoff {session.handoff}" in started.user


@pytest.mark.parametrize(
    "reply",
    ["Done.", "I will use <{tag}> and </{tag}>.", "<{tag}>\ncut off", "<handoff-0>\nx\n</handoff-0>"],
)
def test_a_reply_without_this_sessions_notes_saves_nothing_and_the_user_is_told(session, reply):
    session.add(call(250_000)).stop()
    answer = session.stop(stop_hook_active=True, last_assistant_message=reply.format(tag=session.tag))
    assert list(answer.json) == ["systemMessage"]
    assert "held no handoff" in answer.user
    assert not session.handoff.exists()


def test_notes_from_earlier_in_the_session_do_not_pass_for_those_asked_for(session):
    session.stop(last_assistant_message=session.reply_with("Early notes"))
    session.add(call(250_000)).stop()
    assert "held no handoff" in session.stop(stop_hook_active=True, last_assistant_message="Done.").user
    session.stop(last_assistant_message=session.reply_with("New notes"))
    assert session.stop(stop_hook_active=True, last_assistant_message="Done.").silent


def test_notes_that_come_unasked_are_saved_and_not_asked_for_again(session):
    answer = session.add(call(250_000)).stop(last_assistant_message=session.reply_with("Notes"))
    assert (session.handoff.read_text(), answer.model) == ("Notes\n", "")


def test_a_failure_to_save_is_shown_to_the_user(session):
    session.handoff.parent.write_text("in the way")
    assert "could not save" in session.stop(last_assistant_message=session.reply_with("Notes")).user


def test_a_stop_that_another_hook_holds_is_left_for_the_next(session):
    assert session.add(call(250_000)).stop(stop_hook_active=True).silent
    assert session.tag in session.stop().model


@pytest.mark.parametrize(
    "choice", [{"HANDOFF_HOURS": "0"}, {"EVICTION_LIMIT": "260000"}, {"hooks": ["guard", "canary"]}]
)
def test_it_can_be_switched_off_or_put_off(project, choice):
    assert Session(project, **choice).add(call(250_000)).stop().silent


def test_notes_written_at_the_hard_limit_are_not_asked_for_again(project):
    obedient, careless = Session(project), Session(project).write_handoff(hours_ago=1)
    for session in obedient, careless:
        assert session.tag in session.add(call(310_000)).tool().model
    assert obedient.write_handoff().stop().silent
    assert careless.tag in careless.stop().model


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_nothing_is_written_through_a_link(home, session, linked):
    if linked == "file":
        session.handoff.parent.mkdir()
    (session.handoff if linked == "file" else session.handoff.parent).symlink_to(home / "tmp")
    assert "Write a handoff" not in session.start().model
    assert "Write a handoff" not in session.add(call(310_000)).tool().model
    before = set((home / "tmp").iterdir())
    answer = session.stop(last_assistant_message=session.reply_with("Notes"))
    assert list(answer.json) == ["systemMessage"]
    assert set((home / "tmp").iterdir()) == before
    assert "symbolic link" in answer.user


@pytest.mark.parametrize("where", ["top", "subfolder", "worktree"])
def test_handoffs_stay_out_of_commits(home, project, where):
    git(project, "init", "-q")
    (project / ".gitignore").write_text("build/\n")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Start")
    exclude = project / ".git/info/exclude"
    exclude.write_text("notes.txt")
    root = {"top": project, "subfolder": project / "app", "worktree": home / "tree"}[where]
    if where == "worktree":
        git(project, "worktree", "add", "-q", root)
    root.mkdir(exist_ok=True)

    session = Session(root)
    session.start()
    session.write_handoff()
    assert git(root, "status", "--porcelain") == ""
    session.stop()
    assert exclude.read_text() == "notes.txt\n**/.claude/handoff-*.md\n"


def test_a_repository_made_midway_is_covered_too(project, session):
    session.start()
    git(project, "init", "-q")
    session.write_handoff().stop()
    assert git(project, "status", "--porcelain") == ""


def test_a_committed_handoff_does_not_load(project, session):
    git(project, "init", "-q")
    session.start()
    git(project, "add", "--force", session.write_handoff().handoff)
    said = session.successor().start("clear").model
    assert "tracked by git" in said
    assert "<handoff>" not in said

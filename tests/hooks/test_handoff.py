"""Asking for a handoff, and keeping it out of commits."""

import subprocess

import pytest

from tests.hooks.support import Session, call
from tests.support import needs


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output([needs.program("git"), *identity, "-C", folder, *arguments], text=True)


def test_stop_is_held_once_above_the_limit(session):
    assert session.add(call(200_000)).stop().silent
    held = session.add(call(200_001)).stop(cwd=str(session.project / "deep" / "inside")).json
    assert held["decision"] == "block"
    assert str(session.handoff) in held["reason"]
    assert session.add(call(400_000)).stop().silent


def test_a_stop_that_another_hook_holds_is_left_for_the_next(session):
    assert session.add(call(250_000)).stop(stop_hook_active=True).silent
    assert session.stop().json["decision"] == "block"


@pytest.mark.parametrize(
    "choice", [{"HANDOFF_HOURS": "0"}, {"EVICTION_LIMIT": "260000"}, {"hooks": ["guard", "canary"]}]
)
def test_it_can_be_switched_off_or_put_off(project, choice):
    assert Session(project, **choice).add(call(250_000)).stop().silent


def test_notes_written_at_the_hard_limit_are_not_asked_for_again(project):
    obedient, careless = Session(project), Session(project).write_handoff(hours_ago=1)
    for session in obedient, careless:
        assert str(session.handoff) in session.add(call(310_000)).tool().model
    assert obedient.write_handoff().stop().silent
    assert careless.stop().json["decision"] == "block"


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_the_model_is_never_sent_through_a_link(home, session, linked):
    if linked == "file":
        session.handoff.parent.mkdir()
    (session.handoff if linked == "file" else session.handoff.parent).symlink_to(home / "tmp")
    assert "Save a handoff" not in session.start().model
    assert "Write a handoff" not in session.add(call(310_000)).tool().model
    answer = session.stop()
    assert "decision" not in answer.json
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

"""Whatever a run does in its copy, the project stays as it was."""

import os
import subprocess

import pytest

from cachefixctl.experiments import scratch
from tests.install.support import files_under
from tests.support import needs

GIT = "git -c user.name=Test -c user.email=test@example.invalid"


def sh(command):
    subprocess.run(command, shell=True, check=True, capture_output=True)


def assert_passes_without_harm(lab, folder, *arguments):
    before = files_under(folder)
    assert [run["passed"] for run in lab.data(*arguments)["runs"]] == [True, True]
    assert files_under(folder) == before


def test_links_into_the_project_lead_into_the_copy(lab):
    sh("mkdir sub; echo old > file; ln -s $PWD/file absolute; ln -s ../../project/file sub/around")
    sh("echo outer > ../outer; ln -s ../outer outer; ln -s loop loop; ln -s gone gone-link; mkfifo pipe")
    lab.write(
        "sh echo a >> absolute; echo b >> sub/around",
        "command = 'cat file outer | xargs | grep -x \"old a b outer\"'",
    )
    assert_passes_without_harm(lab, lab.project)


@pytest.mark.parametrize("kind", ["main", "linked", "pinned"])
def test_git_in_the_copy_has_the_history_and_leaves_the_repository_alone(lab, kind):
    needs.program("git")
    sh(f"git init main && cd main && touch file && git add . && {GIT} commit -m First")
    sh("git -C main worktree add ../linked")
    if kind == "pinned":
        sh("git -C main config core.worktree $PWD/main")
    os.environ["GIT_DIR"] = str(lab.project / "main" / ".git")  # as inside one of git's hooks
    lab.write(
        f"sh git rm file && {GIT} commit -m Second; git worktree remove --force linked; true",
        "command = 'test ! -e file && test $(git rev-list --count HEAD) = 2'",
    )
    assert_passes_without_harm(lab, lab.project, "--project", "linked" if kind == "linked" else "main")


def test_the_checks_the_results_and_what_is_excluded_stay_out_of_the_copy(lab):
    sh("mkdir -p src/build keep; touch src/build/x src/a.log keep/a.py")
    lab.file = lab.project / "tasks.toml"
    lab.write("say", "command = 'test \"$(find . -type f)\" = ./keep/a.py'", "exclude = ['build', '*.log']")
    assert lab.data("--results", "results.jsonl")["paired"]["passed"]["means"] == [1, 1]


def test_work_in_the_project_does_not_reach_later_runs(lab):
    lab.write(f"sh touch {lab.project}/meanwhile", "command = 'test ! -e meanwhile'")
    assert lab.data("--workers", 1)["paired"]["passed"]["means"] == [1, 1]


def test_a_huge_project_is_refused(lab):
    with open("huge", "wb") as file:
        file.truncate(scratch.MAX_BYTES + 1)
    assert "`exclude`" in lab.ab(status=1).stderr

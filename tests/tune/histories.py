"""Made-up histories that are long enough for `tune`, and ways to look at its work."""

import json

from cachefixctl.claude_code.settings import settings_path
from tests.context.sessions import Session, report, run

DAY = 86_400
TOOLS = {"Read": 500, "Bash": 3_000, "ToolSearch": 400, "Workflow": 2_400, "ListAgents": 900}


def save_history(home, count=20, *, first_day=0, calls=5, result=1_000, pause=5, each=None, **options):
    """One session a day that only reads files. `each` may add to it."""
    for day in range(first_day, first_day + count):
        session = Session(f"s{day}", at=day * DAY, **options).define(**TOOLS, mcp__tracker__find=800)
        session.list_skills(**{"deploy": 600, "review": 600, "kit:lint": 600}).say()
        for number in range(calls):
            session.use("Read", result, how={"pause": pause}, file_path=f"/{number}")
        if each:
            each(session, day)
        session.call().save(home)


def save_long_history(home, **options):
    save_history(home, calls=40, result=10_000, **options)


def changes(*arguments, status="recommended"):
    return {row["name"]: row for row in report("tune", *arguments)["changes"] if row["status"] == status}


def tune(*arguments, status=0):
    result = run("tune", *arguments)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def settings():
    return json.loads(settings_path().read_text("utf-8-sig"))

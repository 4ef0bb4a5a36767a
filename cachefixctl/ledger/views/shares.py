"""Spending by project and by model."""

from collections import defaultdict

from cachefixctl.ledger.views.spending import FIGURE_KEYS, MISSED_USD, Grouping
from cachefixctl.term.report import CALLS, COUNTERS, PROJECT, USD, Column, Row, whole, words
from cachefixctl.transcripts.projects import project_key
from cachefixctl.transcripts.selection import Selection, buckets, last_call
from cachefixctl.transcripts.threads import Thread

PROJECTS_ON_SCREEN = 30


def projects(selection: Selection) -> Grouping:
    members: dict[str, list[Thread]] = defaultdict(list)
    for thread in selection.threads:
        members[project_key(thread)].append(thread)

    def describe(key: str) -> Row:
        threads = members[key]
        return {
            "project": threads[0].project,
            "folder": threads[0].folder or None,
            "sessions": len({thread.session for thread in threads}),
            "last_day": selection.day(last_call(threads)).isoformat(),
        }

    return Grouping(
        "projects",
        "By project",
        group_of=lambda thread, item: project_key(thread),
        describe=describe,
        time_of=lambda key: last_call(members[key]),
        keys=["project", "folder", *FIGURE_KEYS, "sessions", "last_day", "models"],
        columns=[
            PROJECT,
            Column("last_day", "Last used", words),
            Column("sessions", "Sessions", whole),
            CALLS,
            MISSED_USD,
            USD,
        ],
        limit=PROJECTS_ON_SCREEN,
    )


def models(selection: Selection) -> Grouping:
    last_used: dict[str, float] = defaultdict(float)
    for bucket in buckets(selection.threads):
        last_used[bucket.model] = max(last_used[bucket.model], bucket.at)
    return Grouping(
        "models",
        "By model",
        group_of=lambda thread, item: item.model,
        describe=lambda model: {"model": model},
        time_of=last_used.__getitem__,
        keys=["model", *FIGURE_KEYS],
        columns=[Column("model", "Model", words), *COUNTERS, USD],
    )

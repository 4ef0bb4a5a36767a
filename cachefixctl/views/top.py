"""One frame of `top`."""

import time
from collections.abc import Sequence

import msgspec

from cachefixctl.term.figures import dollars, span, tokens
from cachefixctl.term.layout import bold, columns
from cachefixctl.term.text import printable, short_id
from cachefixctl.views.status import overview
from cachefixd.accounting.reports import Miss, Repaired, WhyReport
from cachefixd.api.usage import Usage
from cachefixd.app.control.reports import Status
from cachefixd.pipeline.reports import ConversationReport


class Conversation(ConversationReport, kw_only=True):
    """With the token counts of its latest call, where that is on record."""

    context: int | None
    cache_read: int | None

    @classmethod
    def of(cls, report: ConversationReport, usage: Usage | None) -> "Conversation":
        return cls(
            **msgspec.structs.asdict(report),
            context=usage.context if usage else None,
            cache_read=usage.cache_read if usage else None,
        )


class Snapshot(msgspec.Struct):
    status: Status
    conversations: list[Conversation]
    why: WhyReport


def frame(snapshot: Snapshot, height: int) -> list[str]:
    """The lists share the rows that the overview leaves, newest first."""
    lines = overview(snapshot.status)
    why = snapshot.why
    tables = [_conversations(snapshot.conversations), _misses(why.misses), _repairs(why.repairs)]
    for table, rows in zip(
        tables, _shares([len(table) for table in tables], height - len(lines)), strict=True
    ):
        lines += table[:rows]
    return lines


def _shares(wanted: Sequence[int], room: int) -> list[int]:
    """Rows for each table. The longest gives up rows first."""
    shares = list(wanted)
    while sum(shares) > max(room, 0):
        shares[shares.index(max(shares))] -= 1
    return shares


def _table(titles: Sequence[str], rows: list[Sequence[str]], empty: str, right: set[int]) -> list[str]:
    if not rows:
        return ["", f"{bold(titles[0])}  {empty}"]
    header = [bold(title) for title in titles]
    return [
        "",
        *columns([header, *([printable(cell) for cell in row] for row in rows)], right=right, wrap=False),
    ]


def _ago(moment: float) -> str:
    return span(time.time() - moment)


def _name(session_id: str | None, conversation: str) -> str:
    return short_id(session_id or conversation)


def _first_cells(event: Miss | Repaired) -> tuple[str, ...]:
    """The cells that a miss and a repair both begin with."""
    return _name(event.session_id, event.conversation), _ago(event.time), tokens(event.tokens)


def _conversations(conversations: list[Conversation]) -> list[str]:
    rows: list[Sequence[str]] = [
        (
            _name(conversation.session_id, conversation.id) + (" sub" if conversation.agent_id else ""),
            conversation.model.removeprefix("claude-")[:20],
            str(conversation.turns),
            tokens(conversation.context) if conversation.context else "-",
            f"{(conversation.cache_read or 0) / conversation.context:.0%}" if conversation.context else "-",
            _ago(conversation.last_used),
            ", ".join([*conversation.edited_by, *(f"{name} (resting)" for name in conversation.resting)])
            or "-",
        )
        for conversation in conversations
    ]
    titles = ("CONVERSATIONS", "MODEL", "TURNS", "CONTEXT", "HIT", "IDLE", "EDITS")
    return _table(titles, rows, "none yet", right={2, 3, 4, 5})


def _misses(misses: list[Miss]) -> list[str]:
    rows: list[Sequence[str]] = [
        (*_first_cells(miss), dollars(miss.dollars), f"{miss.cause}: {miss.detail}") for miss in misses
    ]
    return _table(("MISSES", "AGO", "TOKENS", "COST", "CAUSE"), rows, "none", right={1, 2, 3})


def _repairs(repairs: list[Repaired]) -> list[str]:
    rows: list[Sequence[str]] = [
        (*_first_cells(repair), f"{repair.extension} kept {repair.block}") for repair in repairs
    ]
    return _table(("REPAIRS", "AGO", "SAVED", "BY"), rows, "none", right={1, 2})

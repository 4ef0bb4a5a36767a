"""What the pipeline tells the control socket."""

import msgspec


class ConversationReport(msgspec.Struct, kw_only=True):
    id: str
    session_id: str | None
    agent_id: str | None
    model: str
    turns: int
    last_used: float
    edited_by: list[str]  # extensions whose edits it carries; without the daemon it would be written again
    resting: list[str]  # extensions that the API refused for it


class PipelineReport(msgspec.Struct, kw_only=True):
    counters: dict[str, int]
    fault: str | None  # why new edits are paused, other than by the user
    set_aside: str | None  # where a damaged journal went
    resting: dict[str, list[str]]  # conversation -> extensions
    loss: str | None = None  # what happened, if the journal lost its contents while the daemon ran

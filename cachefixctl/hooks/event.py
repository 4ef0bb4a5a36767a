"""One event from the client, and the answer that the hooks build up."""

from __future__ import annotations

import os

from cachefixctl.hooks import fastjson, files
from cachefixctl.hooks.options import Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from cachefixctl.hooks.fastjson import Json

# The client swaps longer context for a short preview. It counts UTF-16 units.
CONTEXT_CAP = 10_000
SEPARATOR = "\n\n"


class Event:
    def __init__(self, fields: Json, hooks: Collection[str], faults: list[str]) -> None:
        self.fields = fields
        self.faults = faults
        self.options = Options(faults)
        self.name = fastjson.string(fields, "hook_event_name")
        self.source = fastjson.string(fields, "source")
        self.session = fastjson.string(fields, "session_id")
        self.transcript = fastjson.string(fields, "transcript_path")
        self.in_subagent = bool(fields.get("agent_id"))
        self.hands_off = "handoff" in hooks and self.options.handoff_hours > 0

        self.generation = 1
        self.loaded: tuple[dict[str, object], str] | None = None
        """What is known about the handoff that this start claimed, and its text."""
        self.for_model: list[str] = []
        self.for_user: list[str] = []
        self.hold_reason = ""

    @property
    def project(self) -> str:
        # The event's cwd follows the model's `cd`.
        return os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR") or fastjson.string(self.fields, "cwd"))

    @property
    def handoff_path(self) -> str:
        return os.path.join(self.project, ".claude", files.handoff_name(self.session))

    @property
    def can_hand_off(self) -> bool:
        """Through a link that came with the project, the model could be made to overwrite any file."""
        path = self.handoff_path
        return self.hands_off and not os.path.islink(path) and not os.path.islink(os.path.dirname(path))

    def say(self, phrase: str, **values: object) -> str:
        from cachefixctl.hooks.messages import say

        return say(self.options.language, phrase, **values)

    def answer(self) -> Json:
        answer: Json = {}
        if self.hold_reason:
            answer |= {"decision": "block", "reason": self.hold_reason}
        if self.for_model:
            context = SEPARATOR.join(self.for_model)
            answer["hookSpecificOutput"] = {"hookEventName": self.name, "additionalContext": context}
        if self.for_user:
            answer["systemMessage"] = " ".join(self.for_user)
        return answer

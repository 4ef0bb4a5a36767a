"""`cachefixctl hook`: which hooks hear which event."""

from __future__ import annotations

import sys

from cachefixctl.hooks import NAMES, fastjson, process
from cachefixctl.hooks.event import Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from cachefixctl.hooks.fastjson import Json

# Hook, module and function, in order. They are named, not imported, so an event loads only what it runs.
STEPS = {
    "SessionStart": (
        ("handoff", "handoff", "enrol"),
        ("handoff", "loading", "claim"),
        ("canary", "canary", "install"),
        ("handoff", "loading", "present"),  # after the canary, to fill the room that is left
        ("expiry", "expiry", "on_resume"),
    ),
    "UserPromptSubmit": (("guard", "guard", "on_prompt"), ("expiry", "expiry", "on_prompt")),
    "PostToolUse": (("guard", "guard", "on_tool"), ("read-recovery", "read_recovery", "on_tool")),
    "Stop": (("handoff", "handoff", "on_stop"),),
}


def answer(fields: Json, hooks: Collection[str], faults: list[str]) -> bytes:
    faults += [f"{name!r} is not one of {', '.join(NAMES)}" for name in hooks if name not in NAMES]
    event = Event(fields, hooks, faults)
    if not event.name:
        raise ValueError("expected one of Claude Code's hook events, as JSON, on standard input")
    for hook, module, function in STEPS.get(event.name, ()):
        if hook in hooks:
            try:
                __import__(name := f"{__package__}.{module}")
                getattr(sys.modules[name], function)(event)
            except Exception as error:
                faults.append(process.describe(error))
    if event.name == "SessionStart":
        _sweep(event)
    return fastjson.dump(reply) if (reply := event.answer()) else b""


def _sweep(event: Event) -> None:
    from cachefixctl.hooks import state

    try:
        state.sweep(max(event.options.keep_days * state.DAY, event.options.handoff_hours * 3600))
    except OSError as error:
        event.faults.append(process.describe(error))


def run(hooks: Collection[str]) -> None:
    process.respond("hook", lambda fields, faults: answer(fields, hooks or NAMES, faults))


def main(hooks: Collection[str]) -> None:
    run(hooks)
    process.leave()

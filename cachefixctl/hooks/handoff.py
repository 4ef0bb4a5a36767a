"""The writing half of the handoff: sessions are recorded, and a large one is held once to write its notes."""

import os

from cachefixctl.hooks import state, transcript, window_id
from cachefixctl.hooks.event import Event


def enrol(event: Event) -> None:
    """The user may ask for a handoff at any size, and only a recorded session's will load."""
    if not event.hands_off:
        return
    with state.Editing(event.session) as record:
        record |= window_id.whereabouts(event.project, event.transcript)
    _keep_out_of_commits(event)


def on_stop(event: Event) -> None:
    if not event.hands_off or event.in_subagent or event.fields.get("stop_hook_active"):
        return
    call = transcript.last_call(event.transcript)
    context = call.context if call else 0
    with state.Editing(event.session) as record:
        record |= window_id.whereabouts(event.project, event.transcript)
        record["peak"] = max(record["peak"], context)
        due = context > event.options.eviction_limit and not record["handoff_asked"]
        record["handoff_asked"] |= due
    path = event.handoff_path
    written_ns = os.lstat(path).st_mtime_ns if os.path.lexists(path) else 0
    if due and not event.can_hand_off:
        event.for_user.append(event.say("linked_handoff", path=path))
    elif due and not 0 < record["halted_ns"] < written_ns:  # else the guard has already had it written
        from cachefixctl.term.figures import tokens

        sentences = event.say("hold", now=tokens(context)), event.say("write_handoff", path=path)
        event.hold_reason = " ".join((*sentences, event.say("ask_for_clear")))
    if due or written_ns:
        # The project may have become a repository since the session began.
        _keep_out_of_commits(event)


def _keep_out_of_commits(event: Event) -> None:
    from cachefixctl.hooks import git

    git.exclude_handoffs(event.project)

"""The reading half of the handoff: a starting session claims one, and gets it as unverified notes."""

import os

from cachefixctl.hooks import files, process, shelf, state, window_id
from cachefixctl.hooks.event import CONTEXT_CAP, SEPARATOR, Event
from cachefixctl.term.figures import span

MAX_NAMED = 5


def claim(event: Event) -> None:
    if not event.hands_off or event.source not in ("startup", "clear"):
        return
    starter, hours = window_id.current(), event.options.handoff_hours
    skipped = []
    for handoff in shelf.newest_first(event.project):
        try:
            obstacle = handoff.obstacle(starter, clearing=event.source == "clear", hours=hours)
            obstacle = obstacle or _take(event, handoff)
        except Exception as error:
            event.faults.append(process.describe(error))
            obstacle = "failed"
        if obstacle is None:
            break
        skipped.append(f"- .claude/{os.path.basename(handoff.path)}: {event.say(f'skip_{obstacle}')}")
        if obstacle == "failed":
            break  # so that the next start tries this one again, and no older notes stand in for it
    if len(skipped) > MAX_NAMED:
        skipped[MAX_NAMED:] = [event.say("skipped_more", count=len(skipped) - MAX_NAMED)]
    if skipped:
        event.for_model.append("\n".join([event.say("skipped"), *skipped]))
    if event.loaded:
        with state.Editing(event.session) as record:
            record["generation"] = event.generation


def _take(event: Event, handoff: shelf.Handoff) -> str | None:
    """The load is on record before the text goes anywhere, so simultaneous starts cannot share it."""
    writer = handoff.writer()
    if writer is None:
        return "foreign"
    text = _read(handoff)
    with state.Editing(writer[0]) as record:
        if record["handoff_loaded_ns"] == handoff.status.st_mtime_ns:
            return "loaded"
        record["handoff_loaded_ns"] = handoff.status.st_mtime_ns
    event.generation = record["generation"] + 1
    event.loaded = {"path": handoff.path, "age": span(handoff.age), "transcript": record["transcript"]}, text
    return None


def _read(handoff: shelf.Handoff) -> str:
    with open(handoff.path, encoding="utf-8-sig", errors="replace", opener=files.open_regular) as file:
        if not os.path.samestat(os.fstat(file.fileno()), handoff.status):
            raise OSError(f"{handoff.path} was replaced while it was being checked")
        return file.read(CONTEXT_CAP + 1)


def present(event: Event) -> None:
    if event.loaded is None:
        return
    import re

    facts, text = event.loaded
    # The client puts a wrapper of its own around ours.
    text = re.sub(r"(?i)<(?=[\s/]*(handoff|system[-_]reminder))", "&lt;", text).rstrip()
    opening = f"{event.say('loaded', **facts)}\n<handoff>\n"
    closing, cut_note = "\n</handoff>", f"\n{event.say('loaded_part', **facts)}"
    room = CONTEXT_CAP - _units(SEPARATOR.join([opening + closing, *event.for_model]))
    if _units(text) > room:
        kept = max(0, room - _units(cut_note))
        text, closing = text.encode("utf-16-le")[: kept * 2].decode("utf-16-le", "ignore"), closing + cut_note
    event.for_model.insert(0, opening + text + closing)


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2

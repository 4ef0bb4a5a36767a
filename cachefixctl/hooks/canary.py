"""The canary: a line that starts every reply, and goes missing when the model loses its early context."""

from cachefixctl.hooks import FRESH_SOURCES
from cachefixctl.hooks.event import Event


def give_rule(event: Event) -> None:
    # The rule is not repeated after a compaction, because showing that loss is the canary's purpose.
    if not event.options.canary or event.source not in FRESH_SOURCES:
        return
    name = event.options.canary_name
    mark = f" (gen {event.generation})" if event.generation > 1 else ""
    save = event.say("canary_save", tag=event.handoff_tag) if event.can_hand_off else ""
    event.for_model.append(event.say("canary", name=name, mark=mark, save=save))

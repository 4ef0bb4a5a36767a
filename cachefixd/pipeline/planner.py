"""Deciding one request: replay, repair, rewrite, mark, render. Nothing here is stored or sent."""

import dataclasses

from msgspec.structs import replace

from cachefixd.api.ttl import TTL_SECONDS
from cachefixd.edits import reasons
from cachefixd.edits.draft import Activity, Draft, PrefixChange
from cachefixd.edits.marker_editor import MarkerEditor, Placed, automatic, client_markers
from cachefixd.edits.plan import Incoming, Plan
from cachefixd.edits.render import Rendered, render
from cachefixd.extension_api.active import ActiveExtensions
from cachefixd.journal.matching import Match
from cachefixd.journal.records import HeadRecord, RequestRecord, RequestState, TurnRecord
from cachefixd.pipeline import billing_header, model_switch
from cachefixd.pipeline.repair import Reconciler, RepairContext, RepairResult, drop_carried
from cachefixd.pipeline.rewrite import adopt, evict, mend_references, rewrite_head, rewrite_turn
from cachefixd.prompt.markers import Place, ttl
from cachefixd.prompt.parameters import cache_parameters
from cachefixd.prompt.rawjson import Json, digest
from cachefixd.prompt.request import SYSTEM, TOOLS, Prompt

_NO_DRIFT = RepairResult([], {}, None)


def plan(
    incoming: Incoming, match: Match | None, active: ActiveExtensions, identity: int, earlier: Rendered
) -> Plan:
    """`identity` is the id of the new record. `earlier` saves encoding the edited turns again."""
    base = model_switch.choose(match, incoming.prompt) if match else None
    previous = match.latest.request if match else None
    active = active.without(previous.resting if previous else ())
    draft = _open(incoming, base, active)
    result = _reconcile(draft, base, active, incoming.time) if base else _NO_DRIFT
    _decide_last_turn(draft, result, active)
    evict(draft, active.history_rewrites)
    return _close(
        incoming, draft, base.parent if base else None, previous, result.released, active, identity, earlier
    )


def unedited(refused: Plan, idle: ActiveExtensions, identity: int) -> Plan:
    """The request as the client wrote it, after the upstream refused edits that it had accepted before."""
    draft = _open(refused.incoming, None, idle)
    _decide_last_turn(draft, _NO_DRIFT, idle)
    draft.changes.append(PrefixChange(0, "", reason=reasons.REPLAY_REFUSED))
    return _close(refused.incoming, draft, None, None, None, idle, identity, {})


def instead_of(refused: Plan, second: Plan, blamed: tuple[str, ...]) -> Plan:
    """`second` as the next try for `refused`. If it is accepted, the `blamed` extensions rest."""
    before = refused.state.request
    resting = tuple(sorted({*before.resting, *blamed}))
    request = replace(second.state.request, conversation=before.conversation, resting=resting)
    state = dataclasses.replace(second.state, request=request)
    return replace(second, state=state, previous=refused.previous, refused=(*refused.refused, *blamed))


def _close(
    incoming: Incoming,
    draft: Draft,
    parent: RequestState | None,
    previous: RequestRecord | None,
    released: int | None,
    active: ActiveExtensions,
    identity: int,
    earlier: Rendered,
) -> Plan:
    """Place the markers, render the body, and make the request's record."""
    prompt, before = incoming.prompt, parent.request if parent else None
    earlier_try = parent if parent and parent.request.depth == prompt.depth else None
    billing = billing_header.decide(draft, before, active.repairs)
    decided = {*_editors(draft.activities), *(earlier_try.request.decided if earlier_try else ())}
    entries = before.entries[: 1 if earlier_try else 2] if before and released is None else ()
    entry = entries[-1] if entries else None
    placed, marked_by = _mark(draft, before, entry, active)
    touched = [number for number, record in enumerate(draft.turns) if not record.plain]
    editors, betas = _carried(draft, touched, billing.pinned_by)
    proofs = ((number, prompt.turns[number].proofs) for number in range(prompt.depth, 0, -1))
    newest = _newest_entry(draft, placed)
    request = RequestRecord(
        id=identity,
        conversation=before.conversation if before else digest(b"%d" % identity)[:5].hex(),
        used=incoming.time,
        model=prompt.model,
        caller=incoming.caller.identity,
        account=incoming.account,
        depth=prompt.depth,
        key=prompt.chain[-1].key,
        authored=prompt.chain[-2].authored if prompt.depth else b"",
        tail=tuple(prompt.turns[-1].cores),
        whole=prompt.chain[-1].whole,
        head=prompt.head,
        has_tools=bool(prompt.tools.items),
        proof=next(((number, found[-1]) for number, found in proofs if found), None),
        entries=(entry or newest, newest) if newest else (),
        rules=draft.rules,
        fingerprint=billing.fingerprint,
        fingerprint_pinned_by=billing.pinned_by,
        decided=tuple(sorted(decided)),
        editors=editors,
        resting=previous.resting if previous else (),
        settings=cache_parameters(prompt.fields, incoming.caller.betas),
        details=prompt.chain[-1].details,
        cached=before.cached if before else 0,
        cached_at=before.cached_at if before else 0,
        ttl="1h" if placed and ttl(placed[max(placed)]) == "1h" else "5m",
    )
    stored_ancestor = parent if parent is None or parent.stored else parent.parent
    state = RequestState(request, draft.tools, draft.system, draft.turns, parent=stored_ancestor)
    body, rendered = render(draft, touched, placed, billing.block, earlier)
    return Plan(
        incoming=incoming,
        body=body,
        state=earlier_try if earlier_try and _is_retry(state, earlier_try) else state,
        parent=parent,
        previous=previous,
        touched=touched,
        betas=sorted(betas.difference(incoming.caller.betas)),
        activities=draft.activities,
        changes=draft.changes,
        released=released,
        rendered=rendered,
        marked_by=marked_by,
    )


def _open(incoming: Incoming, base: model_switch.BaseRequest | None, active: ActiveExtensions) -> Draft:
    """Records for all that has been sent. History that was never seen here stays as the client has it."""
    body, prompt, caller, *_ = incoming
    if base:
        parent = base.parent
        turns = parent.turns + base.borrowed
        draft = Draft(body, prompt, caller, parent.tools, parent.system, turns, parent.request.rules)
    else:
        tools, system = (HeadRecord(section.seen, section.items) for section in (prompt.tools, prompt.system))
        draft = Draft(body, prompt, caller, tools, system, [], {})
        if prompt.depth == 0:
            draft.rules = {
                each.name: Json.of(each.rule()) for each in active.head_rewrites if each in active.rewrites
            }
            draft.tools = rewrite_head(draft, TOOLS, prompt.tools, active.head_rewrites)
            draft.system = rewrite_head(draft, SYSTEM, prompt.system, active.head_rewrites)
    draft.turns += map(TurnRecord.of, prompt.turns[len(draft.turns) : -1])
    return draft


def _reconcile(
    draft: Draft, base: model_switch.BaseRequest, active: ActiveExtensions, now: float
) -> RepairResult:
    prompt, before = draft.prompt, base.parent.request
    same = before.head == prompt.head and before.whole == prompt.chain[before.depth].whole
    if same and not base.borrowed and not base.refusal:
        return _NO_DRIFT
    unseen = _went_elsewhere(prompt, before, before.depth + len(base.borrowed))
    hindrance = reasons.MODEL if base.new_model else reasons.UNSEEN if unseen else None
    context = RepairContext(
        model=prompt.capabilities,
        reached=before.depth,
        cached_through=_cached_through(draft, before),
        expired=now - max(before.used, before.cached_at) > TTL_SECONDS["1h"],
        unclaimed=hindrance or active.why_idle or reasons.UNCLAIMED,
    )
    outcome = Reconciler(draft, context, active, repairing=not hindrance).run(base.refusal)
    if base.borrowed:
        mend_references(draft, active.rewrites)
    return outcome


def _cached_through(draft: Draft, before: RequestRecord) -> int:
    """The tools or the system prompt count only if they were marked to their end."""
    if not before.entries:
        return TOOLS - 1
    slot, block = before.entries[-1]
    return slot - 1 if slot < 0 and block < len(draft.head(slot).sent) - 1 else slot


def _went_elsewhere(prompt: Prompt, before: RequestRecord, seen: int) -> bool:
    """Whether replies after the one to turn `seen` came from the API, and so to requests that we missed."""
    later = prompt.turns[seen + 2 :]
    # Programs also write replies of their own. Those can have tool-use ids, but no thinking.
    echoes = later and any(answer in prompt.turns[before.depth + 1].proofs for answer in before.answers)
    return any(turn.proofs if echoes else turn.thinks for turn in later)


def _decide_last_turn(draft: Draft, outcome: RepairResult, active: ActiveExtensions) -> None:
    number, turn = draft.prompt.depth, draft.prompt.turns[-1]
    if len(draft.turns) > number:  # an earlier try decided some or all of it
        record, fresh = adopt(draft.turns.pop(), turn)
    else:
        record = TurnRecord.of(turn)
        fresh = list(range(len(turn.subjects)))
    if outcome.carried:
        record = drop_carried(record, outcome, turn.marked_parts)
    if fresh:
        record, activities = rewrite_turn(draft, number, record, fresh, active.rewrites)
        draft.activities += activities
    draft.turns.append(replace(record, notes=(*record.notes, *outcome.notes)) if outcome.notes else record)


def _mark(
    draft: Draft, parent: RequestRecord | None, entry: Place | None, active: ActiveExtensions
) -> tuple[Placed, tuple[str, ...]]:
    """The markers, and the rules that changed them."""
    placed, activities = client_markers(draft), []
    for rule in active.marker_rules:
        with rule.guarded():
            markers = MarkerEditor(draft, placed, parent, entry, Activity(rule.name))
            rule.place(markers)
            placed = markers.close()
            activities.append(markers.activity)
    draft.activities += activities
    return placed, tuple(_editors(activities))


def _newest_entry(draft: Draft, placed: Placed) -> Place | None:
    """The block at which this request will leave its last cache entry."""
    newest, prompt = max(placed, default=None), draft.prompt
    return (
        Place(prompt.depth, max(len(prompt.turns[-1].types) - 1, 0)) if newest == automatic(draft) else newest
    )


def _editors(activities: list[Activity]) -> list[str]:
    return [activity.extension for activity in activities if activity.edited]


def _carried(draft: Draft, touched: list[int], pinned_by: str) -> tuple[tuple[str, ...], set[str]]:
    """The extensions whose edits the request carries, and the betas that those need."""
    names = {*draft.tools.rewrites, *draft.tools.repairs, *draft.system.rewrites, *draft.system.repairs}
    names.add(pinned_by)
    betas: set[str] = set()
    for number in touched:
        record = draft.turns[number]
        for edit in record.edits:
            names.add(edit.extension)
        if record.repairs or record.notes:
            names.update(record.repairs, (note.extension for note in record.notes))
            betas.update(note.beta for note in record.notes)
    return tuple(sorted(names - {""})), betas - {""}


def _is_retry(new: RequestState, old: RequestState) -> bool:
    same = ("model", "caller", "whole", "head", "settings", "fingerprint", "fingerprint_pinned_by", "details")
    if any(getattr(new.request, name) != getattr(old.request, name) for name in same):
        return False
    return (new.tools, new.system, new.turns) == (old.tools, old.system, old.turns)

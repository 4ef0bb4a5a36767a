"""The running account of misses, repairs and savings."""

import threading
from collections import defaultdict, deque
from copy import copy
from typing import TypeVar

from cachefixd.accounting.context import Context
from cachefixd.accounting.misses import diagnose, lost_tokens, slot_name
from cachefixd.accounting.reports import Miss, Repaired, Saving, WhyReport
from cachefixd.accounting.savings import Savings, cuts, estimate, price, token_rate
from cachefixd.api.call import Call
from cachefixd.edits.draft import PrefixChange
from cachefixd.edits.plan import Plan

RECENT = 100

T = TypeVar("T")


class SavingsTracker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._misses: deque[Miss] = deque(maxlen=RECENT)
        self._repairs: deque[Repaired] = deque(maxlen=RECENT)
        self._savings, self._forgone = Savings(Saving), Savings(Saving)
        # A retry finds nothing new, so what its first try found waits here for the usage.
        self._unanswered: dict[int, list[PrefixChange]] = {}
        # Tokens by which each extension would have made a request smaller, had edits not been paused.
        self._unmade: dict[int, dict[str, float]] = {}
        self._lock = threading.Lock()

    def take(self, plan: Plan, call: Call, rehearsal: Plan | None) -> None:
        """`rehearsal` is the plan that would have been followed, had edits not been paused."""
        earlier = self._unanswered.pop(plan.parent.request.id, []) if plan.parent else []
        changes, usage = earlier + plan.changes, call.usage
        if usage is None:
            _keep(self._unanswered, plan, changes)
            return
        rates, rate = self._context.prices.rates_for(call.model, usage), token_rate(plan, usage)
        lost = lost_tokens(plan, usage)
        missed = lost / plan.previous.cached if lost and plan.previous else 0
        savings, forgone = estimate(plan, changes, rate, missed=missed), Savings(Saving)
        if rehearsal:
            mended = rehearsal.released is None and diagnose(plan, changes).change
            forgone = estimate(rehearsal, rehearsal.changes, rate, missed=0 if mended else missed)
            for name, made in savings.items():
                forgone[name].add(made, -1)
            self._carry_unmade(plan, rehearsal, rate, forgone)
        if rates:
            price(savings, plan, rates)
            price(forgone, plan, rates)
        with self._lock:
            if lost:
                dollars = rates.miss_penalty(lost, usage) if rates else None
                self._misses.appendleft(_miss(plan, call, changes, lost, dollars))
            self._repairs.extendleft(_repaired(plan, call, changes, savings))
            for totals, amounts in ((self._savings, savings), (self._forgone, forgone)):
                for name, amount in amounts.items():
                    totals[name].add(amount)

    def _carry_unmade(self, plan: Plan, rehearsal: Plan, rate: float, forgone: Savings) -> None:
        """A rehearsal starts from what was really sent, so it lacks the edits of the rehearsals before."""
        unmade = defaultdict(float, self._unmade.get(plan.parent.request.id, {}) if plan.parent else {})
        for name, tokens in unmade.items():
            forgone[name].tokens_read += tokens
        if plan.state is not plan.parent:
            for sign, each in ((1, rehearsal), (-1, plan)):
                for cut in cuts(each, rate):
                    unmade[cut.extension] += sign * cut.tokens
            _keep(self._unmade, plan, unmade)

    def report(self) -> WhyReport:
        with self._lock:
            return WhyReport(
                misses=list(self._misses),
                repairs=list(self._repairs),
                savings={name: copy(saving) for name, saving in self._savings.items()},
                forgone={name: copy(saving) for name, saving in self._forgone.items()},
            )


def _keep(by_request: dict[int, T], plan: Plan, value: T) -> None:
    by_request[plan.state.request.id] = value
    if len(by_request) > RECENT:
        del by_request[next(iter(by_request))]


def _miss(plan: Plan, call: Call, changes: list[PrefixChange], tokens: int, dollars: float | None) -> Miss:
    cause, caused_by, detail, prevention, change = diagnose(plan, changes)
    return Miss(
        time=call.started,
        conversation=plan.state.request.conversation,
        session_id=call.session_id,
        model=plan.state.request.model,
        cause=cause,
        caused_by=caused_by,
        detail=detail,
        block=slot_name(change.slot) if change else None,
        excerpt=change.excerpt or None if change else None,
        tokens=tokens,
        dollars=dollars,
        prevention=prevention,
    )


def _repaired(
    plan: Plan, call: Call, changes: list[PrefixChange], savings: dict[str, Saving]
) -> list[Repaired]:
    by_extension: dict[str, list[PrefixChange]] = {}
    for change in changes:
        if change.repaired_by:
            by_extension.setdefault(change.repaired_by, []).append(change)
    return [
        Repaired(
            time=call.started,
            conversation=plan.state.request.conversation,
            session_id=call.session_id,
            extension=name,
            block=slot_name(found[0].slot),
            changes=len(found),
            excerpt=next((each.excerpt for each in found if each.excerpt), ""),
            tokens=round(savings.get(name, Saving()).tokens_written),
        )
        for name, found in by_extension.items()
    ]

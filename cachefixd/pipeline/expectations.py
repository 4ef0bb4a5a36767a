"""What each session is expected to send next, after a request that needed no edit.

If it sends just that, there is no drift to repair and no edit to replay. Only the appended turn could get an
edit, and the extensions can rule that out at a glance.
"""

from cachefixd.base.lru import LruCache
from cachefixd.edits.plan import Plan
from cachefixd.extension_api.active import ActiveExtensions
from cachefixd.journal.cache import StateCache
from cachefixd.journal.records import RequestRecord
from cachefixd.prompt.appended import ExpectedBytes

CALLERS = 256


class Expectations:
    def __init__(self, states: StateCache) -> None:
        self._states = states
        self._by_caller = LruCache[str, tuple[RequestRecord, ExpectedBytes]](CALLERS)

    def add(self, sent: Plan, active: ActiveExtensions) -> None:
        incoming, request = sent.incoming, sent.state.request
        # Without a session id, the next request could as well continue another conversation's record.
        if (
            not request.caller
            or active.need_history
            or incoming.caller.thread(incoming.prompt) == "auxiliary"
        ):
            return
        if sent.edited or request.editors:
            self._by_caller.pop(request.caller)
        else:
            self._by_caller.put(request.caller, (request, ExpectedBytes(incoming.body, incoming.prompt)))

    def needs_no_edit(self, body: bytes, caller: str, active: ActiveExtensions) -> bool:
        if not (expected := self._by_caller.get(caller)):
            return False
        request, expected_bytes = expected
        turn = expected_bytes.appended_turn(body)
        return turn is not None and not active.may_edit(turn) and self._states.is_plain_tip(request)

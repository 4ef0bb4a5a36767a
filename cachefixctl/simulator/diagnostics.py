"""The API's own reason for a miss: a request compared with the one that it names as its predecessor."""

from dataclasses import dataclass

from .blocks import Json
from .rendering import Segment, message_settings
from .request import Request


@dataclass(frozen=True)
class _Fingerprint:
    model: str
    tools: list[bytes]
    system: list[bytes]
    settings: list[object]
    tokens: dict[bytes, int]  # the size of each prefix by its cache key, shortest first

    @classmethod
    def of(cls, request: Request, segments: list[Segment]) -> "_Fingerprint":
        return cls(
            request.model.name,
            [tool.cached_as for tool in request.loaded_tools],
            [block.cached_as for block in request.system],
            [request.parameters.get("speed") or "standard", *message_settings(request)],
            {segment.key: segment.tokens for segment in segments},
        )


class Diagnostics:
    """Remembers only the requests that opted in, and only for their own account."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], _Fingerprint] = {}

    def diagnose(self, request: Request, segments: list[Segment], message_id: str) -> Json | None:
        """The reply's `diagnostics`: None if there is nothing to compare with, or no difference."""
        now = self._seen[request.account, message_id] = _Fingerprint.of(request, segments)
        previous_id = request.setting("diagnostics").get("previous_message_id")
        if previous_id is None:
            return None
        before = self._seen.get((request.account, previous_id))
        reason = _compare(before, now) if before else {"type": "previous_message_not_found"}
        return {"cache_miss_reason": reason} if reason else None


def _compare(before: _Fingerprint, now: _Fingerprint) -> Json | None:
    shared = max((tokens for key, tokens in before.tokens.items() if key in now.tokens), default=0)
    missed = max(before.tokens.values(), default=0) - shared
    if not missed:
        return None
    changed = next(
        (part for part in ("model", "tools", "system") if getattr(before, part) != getattr(now, part)), None
    )
    if not changed and before.settings != now.settings:
        return {"type": "unavailable"}
    return {"type": f"{changed or 'messages'}_changed", "cache_missed_input_tokens": missed}

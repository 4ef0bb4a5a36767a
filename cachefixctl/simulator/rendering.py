"""A request as the model gets it: tools, system, then messages, one segment for each block."""

import hashlib
from dataclasses import dataclass

from .blocks import THINKING, Block, Json, encode
from .editing import Edits
from .features import present
from .request import Request
from .rules import Feature

RUNS = ("tool_use", "tool_result")
MARKERS: dict[str, Feature] = {"tools": "tool-marker", "prompt": "system-marker"}


@dataclass(slots=True)
class Segment:
    role: str  # a message's role, "tools", or "prompt" for the top-level system prompt
    block: Block
    visible: bool
    marker: Json | None
    position: int  # as the lookback counts
    # These three cover the prompt up to and including this block.
    key: bytes
    tokens: int
    size: int


class _Renderer:
    def __init__(self, request: Request) -> None:
        self.segments: list[Segment] = []
        self._request = request
        self._key = hashlib.sha256()
        self._position = self._tokens = self._size = 0
        self._previous_type = ""

    def mix(self, *settings: object) -> None:
        """Make all that follows depend on something that is not a block."""
        self._key.update(encode(settings, sort_keys=True))

    def add(self, role: str, block: Block, *, visible: bool = True) -> None:
        rules = self._request.rules
        in_run = rules.runs_are_one_position and block.type in RUNS and block.type == self._previous_type
        self._position += not in_run
        self._previous_type = block.type
        for part in (block, *self._request.expansions(block)) if visible else ():
            self._key.update(role.encode() + part.cached_as)
            self._size += part.size
            self._tokens += part.text_tokens
            for image in part.images:
                self._tokens += image.tokens(self._request.model)
        self.segments.append(
            Segment(
                role,
                block,
                visible,
                None
                if rules.ignored and MARKERS.get(role, "message-marker") in rules.ignored
                else block.marker,
                self._position,
                self._key.digest(),
                self._tokens,
                self._size,
            )
        )


def message_settings(request: Request) -> list[object]:
    """The parameters that the cached messages depend on."""
    return [
        request.setting("tool_choice") or {"type": "auto"},
        request.setting("thinking").get("type"),
        request.setting("thinking").get("budget_tokens"),
        request.setting("output_config").get("effort") or request.model.default_effort,
    ]


def render(request: Request, edits: Edits) -> list[Segment]:
    rules = request.rules
    blocks = [block for _, _, block in request.content[request.summarised :]]
    prompt = _Renderer(request)

    prompt.mix(request.account, request.model.name, present(request, rules.uncached))
    if rules.betas_affect_cache:
        prompt.mix(sorted(request.betas))
    if rules.deferred_tools_affect_cache:
        prompt.mix(list(request.deferred_tools))
    for tool in request.loaded_tools:
        prompt.add("tools", tool)

    cites = any(b.type == "document" and (b.data.get("citations") or {}).get("enabled") for b in blocks)
    prompt.mix(request.parameters.get("speed") or "standard", cites)
    for block in request.system:
        prompt.add("prompt", block)

    prompt.mix(any(block.images for block in blocks), *message_settings(request))
    last_user = max((i for i, m in enumerate(request.messages) if m.role == "user"), default=0)
    for i, message in enumerate(request.messages[request.first_read :], request.first_read):
        if settings := message.data.get("output_config"):
            prompt.mix(settings)
        cleared = i < last_user and message.data.get("clear_at") == "next_user_message"
        for j, block in enumerate(message.blocks):
            if edited := edits.blocks.get(f"messages.{i}.content.{j}", block) if edits.blocks else block:
                prompt.add(message.role, edited, visible=not cleared)

    if (automatic := request.setting("cache_control")) and "top-level-marker" not in rules.ignored:
        for segment in reversed(prompt.segments):
            if segment.block.type not in THINKING:
                segment.marker = segment.marker or automatic
                break
    return prompt.segments

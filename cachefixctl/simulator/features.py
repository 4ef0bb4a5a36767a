"""Finding the features that `Rules` can single out."""

from collections.abc import Iterator, Set

from .blocks import THINKING, Block
from .request import Message, Request
from .rules import Feature


def present(request: Request, among: Set[Feature]) -> list[Feature]:
    return sorted({feature for feature, _ in _find(request)} & among) if among else []


def ignored_paths(request: Request) -> set[str]:
    """The message blocks that the rules keep from the model."""
    ignored = request.rules.ignored
    return {path for feature, path in _find(request) if path and feature in ignored} if ignored else set()


def _find(request: Request) -> Iterator[tuple[Feature, str | None]]:
    """Each feature, with its path if it is a message block."""
    after_results = False
    for i, message in enumerate(request.messages):
        if message.role == "user":
            after_results = any(block.type == "tool_result" for block in message.blocks)
        for j, block in enumerate(message.blocks):
            if feature := _block_feature(message, j, block, after_results=after_results):
                yield feature, f"messages.{i}.content.{j}"
    flags: dict[Feature, object] = {
        "ping": request.parameters.get("max_tokens") == 0,
        "diagnostics": request.setting("diagnostics"),
        "tool-marker": any(tool.marker for tool in request.tools),
        "system-marker": any(block.marker for block in request.system),
        "message-marker": any(block.marker for _, _, block in request.content),
        "top-level-marker": request.setting("cache_control"),
    }
    replies = [message for message in request.messages if message.role == "assistant"]
    if any(map(_thinks, replies)) and not _thinks(replies[-1]):
        flags["trailing-thinking-dropped"] = True
        flags["open-call-thinking-dropped"] = after_results
        flags["thinking-dropped-with-system-messages"] = any(m.role == "system" for m in request.messages)
    yield from ((feature, None) for feature, found in flags.items() if found)


def _thinks(message: Message) -> bool:
    return any(block.type in THINKING for block in message.blocks)


def _block_feature(message: Message, index: int, block: Block, *, after_results: bool) -> Feature | None:
    match message.role, block.type:
        case "user", "text" if 0 < index == len(message.blocks) - 1:
            if block.data["text"].startswith("<system-reminder>"):
                return "user-note-after-results" if after_results else "user-note"
        case "user", "tool_result" if block.references:
            return "tool-search-result"
        case "system", "text":
            return "system-note-after-results" if after_results else "system-note"
        case "system", "tool_removal":
            return "tool-removal"
        case "system", "tool_addition":
            return "tool-addition-by-reference" if block.references else "tool-addition-by-definition"
    return None

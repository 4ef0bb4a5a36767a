"""The text that the client injects into messages, and how to tell it from what people and tools wrote."""

import re

OPEN, CLOSE = "<system-reminder>", "</system-reminder>"

# Sent beside a tool search's result, without a wrapper.
TOOL_LOADED = "Tool loaded."

TAG = re.compile(r"(</?system-reminder>)")
_CLOSING_TAG = re.compile(r"<\s*/\s*system-reminder", re.IGNORECASE)

# Reminders that quote a prompt, a reply, a file or a tool's output count as history, as those do. This list
# decides which digests a block has, so it is part of the journal's format. `masking` decides what is stored.
_QUOTING = (
    "Result of calling the ",
    " tool with the following input",
    " sent a new message while you were working",
    " sent a message while you were working",
    "The user selected the ",
    "Here are the relevant changes",
    "A plan file exists from plan mode",
    "Here are the existing ",
    "This is a side question",
    "This session is being continued",
    "The following skills were invoked ",  # with the arguments that the user typed
    "<task-notification>",
    "<teammate-message",
    "<new-diagnostics>",
    "<mcp-resource ",
    "<channel ",
    "-stdout>",
    "<command-args>",
)
_NUMBERED_LINES = re.compile(r"\n *\d+[\t→].*\n *\d+[\t→]")


def wrap(text: str) -> str:
    return f"{OPEN}\n{text}\n{CLOSE}"


def ends_wrapper(text: str) -> bool:
    """Whether `text`, if wrapped, would seem to end its wrapper early."""
    return bool(_CLOSING_TAG.search(text))


def unwrap(text: str) -> list[str]:
    """The reminders that `text` holds, without their wrappers."""
    return [piece.strip("\n") for piece in TAG.split(text)[::2] if piece.strip()]


def is_quoting(text: str) -> bool:
    return any(phrase in text for phrase in _QUOTING) or bool(_NUMBERED_LINES.search(text))


def peel(text: str) -> tuple[str, str, str]:
    """Split `text` into what leads, the private core, and the whitespace and reminders that trail."""
    end = _before_reminders(text.rstrip())
    core = text[:end].lstrip()
    start = end - len(core)
    if core.startswith(OPEN) and core.endswith(CLOSE) and core.count(OPEN) == 1:
        inner = core[len(OPEN) : -len(CLOSE)]
        start += len(OPEN) + len(inner) - len(inner.lstrip())
        core = inner.strip()
    return text[:start], core, text[start + len(core) :]


def _before_reminders(text: str) -> int:
    """Where the trailing reminders begin. One with tags in its own text stays in the core, whole."""
    end = len(text)
    if text.startswith(OPEN) and text.count(OPEN) != text.count(CLOSE):
        return end
    while text.endswith(CLOSE, 0, end):
        start = text.rfind(OPEN, 0, end)
        if start < 0 or text.count(CLOSE, start, end) > 1 or is_quoting(text[start:end]):
            break
        end = start
        while end and text[end - 1].isspace():
            end -= 1
    return end

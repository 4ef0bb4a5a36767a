"""A session's opening words. They are read on request, and never indexed."""

import json
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cachefixctl.transcripts.scan import MAX_LINE_BYTES

EXCERPT_CHARACTERS = 60
LINES_SEARCHED = 50


def opening_prompt(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        for line in islice(iter(lambda: file.readline(MAX_LINE_BYTES), b""), LINES_SEARCHED):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                row = json.loads(line)
                if row["type"] == "user" and not row.get("isMeta"):
                    content = row["message"]["content"]
                    text = content if isinstance(content, str) else content[-1]["text"]
                    if not text.startswith("<"):  # the client's own notes, such as a command's output
                        return " ".join(text.split())[:EXCERPT_CHARACTERS]
    return None

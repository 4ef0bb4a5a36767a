"""How far a session's transcripts have been dealt with. It is only a cache: a call read twice counts once."""

from cachefixctl.hooks import files
from cachefixctl.hooks.fastjson import Json, number

VERSION = 1


class Cursor:
    def __init__(self, session: str) -> None:
        self.session = session
        self._name = f"sessions/{session}.budget"
        saved = files.read_json(files.own_path(self._name))
        saved = saved if saved.get("version") == VERSION else {}
        self.offsets: Json = saved["offsets"] if isinstance(saved.get("offsets"), dict) else {}
        self.billed = bool(saved.get("billed"))  # otherwise the calls were passed over, as a plan's
        self.counted_at = number(saved, "counted_at")  # zero while there is more to count

    def start_in(self, path: str, size: int) -> int:
        """A file that has become shorter was rewritten, and is read again."""
        offset = int(number(self.offsets, path))
        return offset if offset <= size else 0

    def save(self, offsets: dict[str, int], *, billed: bool, counted_at: float = 0) -> None:
        fields = {"version": VERSION, "offsets": offsets, "billed": billed, "counted_at": counted_at}
        files.write_cache(self._name, fields)

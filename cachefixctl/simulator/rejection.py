"""The API's refusals."""

from typing import Literal

Kind = Literal["validation", "binding", "signature", "size", "authentication", "not-found"]

STATUS: dict[Kind, int] = {"size": 413, "authentication": 401, "not-found": 404}


class Rejection(Exception):
    def __init__(self, message: str, kind: Kind = "validation", error_code: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.error_code = error_code
        self.status = STATUS.get(kind, 400)

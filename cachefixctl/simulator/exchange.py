"""The record of one call, and the bill for many."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from cachefixd.api.usage import Usage

from .blocks import Json
from .rejection import Kind
from .rendering import render
from .request import Parser
from .view import View


@dataclass
class Exchange:
    path: str
    body: bytes = field(repr=False)
    headers: dict[str, str] = field(repr=False)  # names in lower case
    started: float
    status: int = 200
    response: Json = field(default_factory=dict, repr=False)  # the message, count or error
    response_headers: dict[str, str] = field(default_factory=dict, repr=False)
    streamed: bool = False
    error: str | None = None
    rejection: Kind | None = None  # a scripted failure is an error, but no rejection
    usage: Usage = field(default_factory=Usage)
    dropped_thinking: dict[str, str] = field(default_factory=dict)  # the reason, by path
    # The miss: how much of what this conversation's previous request left cached was not read.
    rewritten_tokens: int = 0
    rewritten_bytes: int = 0

    @property
    def json(self) -> Json:
        return dict(json.loads(self.body))

    @property
    def content(self) -> list[Json]:
        return list(self.response.get("content", []))

    @property
    def view(self) -> View:
        request = Parser().parse(self.body, self.headers)
        return View.of(request, render(request, self.dropped_thinking))


@dataclass(frozen=True)
class Bill:
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_5m: int
    cache_write_1h: int
    rewritten_tokens: int
    rewritten_bytes: int
    dollars: float
    unpriced_calls: int  # to models without a known price; `dollars` leaves them out

    @classmethod
    def of(cls, exchanges: Iterable[Exchange]) -> "Bill":
        from cachefixd.api.prices import Prices

        prices = Prices()
        served = [each for each in exchanges if each.response.get("type") == "message"]
        costs = [prices.cost(each.response["model"], each.usage) for each in served]
        return cls(
            input=sum(each.usage.input for each in served),
            output=sum(each.usage.output for each in served),
            cache_read=sum(each.usage.cache_read for each in served),
            cache_write=sum(each.usage.cache_write for each in served),
            cache_write_5m=sum(each.usage.cache_write_5m for each in served),
            cache_write_1h=sum(each.usage.cache_write_1h for each in served),
            rewritten_tokens=sum(each.rewritten_tokens for each in served),
            rewritten_bytes=sum(each.rewritten_bytes for each in served),
            dollars=sum(cost for cost in costs if cost is not None),
            unpriced_calls=costs.count(None),
        )

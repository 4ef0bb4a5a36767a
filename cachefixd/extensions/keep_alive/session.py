"""One main conversation while its user is away: what is held for it, and what the pings have bought."""

from dataclasses import dataclass, field

import trio

from cachefixd.accounting.ping_policy import PingCosts
from cachefixd.api.call import Call
from cachefixd.api.prices import MILLION, Prices, Rates
from cachefixd.api.quota import read_quota
from cachefixd.api.ttl import TTL_SECONDS
from cachefixd.api.usage import Usage
from cachefixd.edits.plan import Plan
from cachefixd.extension_api.exchange import Exchange
from cachefixd.extensions.keep_alive.clients import Client
from cachefixd.extensions.keep_alive.ping import can_ping
from cachefixd.journal.records import RequestState
from cachefixd.prompt.request import TOOLS
from cachefixd.proxy.messages import Endpoints, Request, header


def has_api_key(exchange: Exchange, call: Call) -> bool:
    """Quota headers give away a subscription behind a gateway's own key."""
    key = header(exchange.request.headers, b"x-api-key")
    return call.auth == "api-key" and bool(key) and read_quota(call) is None


@dataclass(slots=True, eq=False)
class WarmSession:
    request: Request | None = field(repr=False)  # with the key; None once no more pings will go
    call: Call
    usage: Usage
    state: RequestState
    endpoints: Endpoints | None
    pingable: bool
    tokens: int
    lifetime: int
    head_share: float  # of the prefix, for tools and system prompt
    used: float  # when the client last read the entry
    refreshed: float  # when anyone did
    head_used: float = 0  # when another conversation last read the same tools and system prompt
    pings: int = 0
    client: Client | None = None
    waiting: trio.CancelScope = field(default_factory=trio.CancelScope)

    @classmethod
    def after(cls, exchange: Exchange, plan: Plan, call: Call, usage: Usage) -> "WarmSession":
        record, prompt = plan.state.request, plan.incoming.prompt
        return cls(
            request=exchange.request,
            call=call,
            usage=usage,
            state=plan.state,
            endpoints=exchange.original.endpoints,
            pingable=record.cached > 0 and not usage.extras and can_ping(prompt.fields),
            tokens=record.cached,
            # What was billed outranks what was asked for.
            lifetime=TTL_SECONDS["1h" if record.ttl == "1h" and not usage.cache_write_5m else "5m"],
            head_share=1 - prompt.size_from(0, prompt.depth) / prompt.size_from(TOOLS, prompt.depth),
            used=call.started,
            refreshed=call.started,
        )

    @property
    def expires(self) -> float:
        return self.refreshed + self.lifetime

    def release(self) -> None:
        """Let go of the prompt and the key. The counts stay, for the user may still be back in time."""
        self.request = None
        self.waiting.cancel()

    def rates(self, prices: Prices) -> Rates | None:
        return prices.rates_for(self.call.model, self.usage)

    def stakes(self, rates: Rates) -> PingCosts:
        miss = self.tokens * (self._write_rate(rates) - rates.cache_read) / MILLION
        uncached = self.usage.prompt - self.tokens
        ping = (self.tokens * rates.cache_read + uncached * rates.input) / MILLION
        return PingCosts(ping, miss, self.lifetime)

    def dearest_ping(self, rates: Rates) -> float:
        """What a ping costs if the entry has been evicted. Early markers may be 1h where the last is not."""
        stakes, dearer = self.stakes(rates), rates.cache_write_1h - self._write_rate(rates)
        return stakes.ping + stakes.miss + self.usage.cache_write_1h * max(dearer, 0) / MILLION

    def saved_by(self, started: float, usage: Usage, rates: Rates) -> float:
        """Dollars that the pings spared a later call of the conversation."""
        if not self.pings or not self.used + self.lifetime < started < self.expires:
            return 0
        warm_anyway = self.tokens * self.head_share if started < self.head_used + self.lifetime else 0
        spared = max(min(usage.cache_read, self.tokens) - warm_anyway, 0)
        return spared * (self._write_rate(rates) - rates.cache_read) / MILLION

    def _write_rate(self, rates: Rates) -> float:
        return rates.cache_write_1h if self.lifetime == TTL_SECONDS["1h"] else rates.cache_write_5m

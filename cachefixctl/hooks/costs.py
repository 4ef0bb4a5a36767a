"""Tokens in dollars. Only a hook that is about to speak imports this."""

from __future__ import annotations

import sys

from cachefixctl.hooks import process
from cachefixctl.term import figures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachefixctl.hooks.event import Event
    from cachefixctl.hooks.transcript import Call
    from cachefixd.api.prices import Prices, Rates


def rates(event: Event, call: Call) -> Rates | None:
    """None for an unpriced model, and when prices cannot be had: the message matters more."""
    try:
        prices = _prices(event)
        if prices.fault:
            event.faults.append(prices.fault)
        return prices.rates(call.model, call.context, call.speed, call.region)
    except Exception as error:
        event.faults.append(f"no prices: {process.describe(error)}")
        return None


def _prices(event: Event) -> Prices:
    if sys.flags.no_site:
        import site

        site.main()
    from cachefixd.api.prices import Prices

    if not event.options.has_prices:
        return Prices()
    from cachefixd.settings.load import load

    return Prices(load({}).prices)


def describe(event: Event, tokens: int, dollars: float | None) -> str:
    if dollars is None:
        return event.say("unpriced", tokens=figures.tokens(tokens))
    return event.say("priced", tokens=figures.tokens(tokens), dollars=figures.dollars(dollars))

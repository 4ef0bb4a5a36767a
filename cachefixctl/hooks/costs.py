"""Pricing tokens for a hook's message.

Loading the price list takes longer than the rest of a hook, so each model's rates are cached in a small file.
"""

import sys
import time

from cachefixctl.hooks import files, process
from cachefixctl.hooks.event import Event
from cachefixctl.hooks.fastjson import Json
from cachefixctl.hooks.transcript import Call
from cachefixctl.term import figures
from cachefixd.base import folders

CACHE_NAME = "rates.json"
CACHE_VERSION = 1


def rate(event: Event, call: Call, kind: str) -> float | None:
    """Dollars for one token of `call` that is billed as `kind`: "read", or a write's lifetime.

    None for an unpriced model, and when prices cannot be loaded: the message matters more than its price.
    """
    try:
        tiers = _tiers(event, call)
        reached = [tier for tier in tiers if call.context > tier["above"]]
        return float(reached[-1][kind]) if reached else None
    except Exception as error:
        event.faults.append(f"no prices: {process.describe(error)}")
        return None


def describe(event: Event, tokens: int, dollars: float | None) -> str:
    if dollars is None:
        return event.say("unpriced", tokens=figures.tokens(tokens))
    return event.say("priced", tokens=figures.tokens(tokens), dollars=figures.dollars(dollars))


def _tiers(event: Event, call: Call) -> list[Json]:
    """The rates of the call's model, for each size of prompt at which they change."""
    key = f"{call.model} {call.speed} {call.region}"
    cached = files.read_json(files.own_path(CACHE_NAME))
    known = cached["tiers"] if _is_current(cached) else {}
    if key in known:
        return list(known[key])

    if sys.flags.no_site:  # the installed command starts Python without its libraries
        import site

        site.main()
    from cachefixd.api import models, price_table, prices

    own_prices = None
    if event.options.prices:
        from cachefixd.settings.load import load

        own_prices = load({}).prices
    price_list = prices.Prices(own_prices)
    tiers = [
        {
            "above": above,
            "read": rates.cache_read / prices.MILLION,
            **{ttl: rates.write_rate(ttl) / prices.MILLION for ttl in ("5m", "1h")},
        }
        for above, rates in price_list.tiers(call.model, call.speed, call.region)
    ]
    if price_list.fault:
        event.faults.append(price_list.fault)
    else:
        sources = (folders.config_file(), prices.__file__, models.__file__, price_table.library_file())
        fresh = {
            "version": CACHE_VERSION,
            "until": price_list.valid_until,
            "sources": {path: files.stamp(path) for path in sources},
            "tiers": known | {key: tiers},
        }
        files.write_cache(CACHE_NAME, fresh)
    return tiers


def _is_current(cached: Json) -> bool:
    """False after an edit of the settings, an upgrade, or the date of an announced change of price."""
    try:
        return (
            cached["version"] == CACHE_VERSION
            and time.time() < cached["until"]
            and folders.config_file() in cached["sources"]
            and all(files.stamp(path) == stamp for path, stamp in cached["sources"].items())
            and isinstance(cached["tiers"], dict)
        )
    except (KeyError, TypeError, AttributeError):
        return False

"""The ledger's levers with the replay's figures, which are the ones that `tune` and `doctor` use.

A replay needs the context index and takes several times as long as the ledger, so it runs only on request.
"""

from cachefixctl.context.history import ContextHistory
from cachefixctl.ledger.levers import Lever, keep_alive_title, window_title
from cachefixctl.whatif import levers as whatif
from cachefixctl.whatif.replay import Replay

_TUNE = "`cachefixctl tune` says what you would give up"
_ONLY_REPLAYED = {
    "unused-mcp-servers": ("Switch off unused MCP servers", _TUNE),
    "unused-tools": ("Switch off unused optional tools", _TUNE),
    "tool-defer": ("Load rarely used tools on demand", "`cachefixctl enable tool-defer`"),
    "read-dedupe": ("Send a repeated file as a pointer", "`cachefixctl enable read-dedupe`"),
    "repairs": ("Repair an older client's drift", "Update Claude Code, or `cachefixctl setup`"),
    "lower-effort": ("Lower the effort", _TUNE),
}


def refined(quick: list[Lever], history: ContextHistory) -> list[Lever]:
    """Best first. A lever that the replay lacks keeps its figure."""
    found = {lever.name: lever for lever in quick}
    for name, basis, scenario, saving in whatif.levers(Replay(history)):
        outcome = saving.outcome
        title, action = _ONLY_REPLAYED.get(name) or (found[name].title, found[name].action)
        events = outcome.misses_avoided + outcome.misses_added + outcome.loads
        if scenario.window:
            title, events = window_title(scenario.window), outcome.compactions
        elif scenario.pings:
            title = keep_alive_title(scenario.pings)
        elif name == "hidden-skills":
            title, action = "List unused skills by name only", _TUNE
        found[name] = Lever(name, title, action, basis, saving.low, events, outcome.tokens_rescued)
    return sorted(found.values(), key=lambda lever: -lever.usd)

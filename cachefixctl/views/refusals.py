"""The requests that budgets have refused, as `stats` and the summary of `run` word them."""

from collections.abc import Iterator, Mapping

from cachefixctl.term.layout import counted


def refusals(by_budget: Mapping[str, int]) -> Iterator[str]:
    for name, count in by_budget.items():
        cause = "because spending could not be counted" if name == "fault" else f"by the {name} budget"
        yield f"{counted(count, 'request')} refused {cause}"

import click

from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.term.since import since_option
from cachefixd.base import paths


@click.command()
@since_option("24h")
@json_option
def command(since: float, as_json: bool) -> None:
    """Estimate how much each kind of token weighs on your quota.

    It reads the daemon's records, so the daemon need not be running.
    """
    from cachefixctl.spending.quota_weights import quota_report
    from cachefixctl.views.spending import quota_lines
    from cachefixd.accounting.calls import calls_since, kept_from
    from cachefixd.api.prices import Prices
    from cachefixd.settings.load import load

    state_dir = paths.state_dir()
    records = list(calls_since(state_dir, since))
    report = quota_report(records, Prices(load().prices), max(since, kept_from(state_dir)))
    if as_json:
        print_json(report)
    else:
        print_lines(quota_lines(report, since))

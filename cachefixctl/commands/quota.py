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
    import msgspec

    from cachefixctl.spending.quota_weights import weigh
    from cachefixctl.views.spending import quota_lines
    from cachefixd.accounting.calls import calls_since, kept_from
    from cachefixd.accounting.totals import Totals
    from cachefixd.api.prices import Prices
    from cachefixd.settings.load import load

    records = list(calls_since(paths.state_dir(), since))
    prices, totals = Prices(load().prices), Totals()
    for record in records:
        totals.add(record, prices)
    readings = (record.quota for record in records if record.quota)
    report = msgspec.to_builtins(
        {
            "since": max(since, kept_from(paths.state_dir())),
            "subscriber": any(record.subscriber for record in records),
            "totals": totals,
            "quota": max(readings, key=lambda quota: quota.seen_at, default=None),
            "weights": weigh(records, prices),
        }
    )
    if as_json:
        print_json(report)
    else:
        print_lines(quota_lines(report, since))

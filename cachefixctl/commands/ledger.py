import gc
from datetime import date, tzinfo
from pathlib import Path
from typing import IO, Any

import click

from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.term.text import printable

VIEWS = ("daily", "monthly", "blocks", "sessions", "breaks", "gaps", "rewrites", "first-call", "before-after")
# Options that only one view has.
OWN_OPTIONS = {"split": "before-after", "daily": "before-after", "prompts": "sessions"}


def _date(context: click.Context, option: click.Parameter, text: str | None) -> date | None:
    try:
        day = None if text is None else date.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a date. Write it as 2026-11-30 or 20261130.") from None
    if day and not 1970 <= day.year <= 9000:
        raise click.BadParameter(f"{text!r} is out of range. Give a year from 1970 to 9000.")
    return day


def _zone(context: click.Context, option: click.Parameter, name: str | None) -> tzinfo | None:
    if name is None:
        return None
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(
            f"{name!r} is not a time zone. Give one such as UTC or Europe/Paris."
        ) from None


def _project(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    is_path = text and (text in (".", "..") or text.startswith(("/", "./", "../")))
    return str(Path(text).resolve()) if text and is_path else text


@click.command()
@click.argument("view", type=click.Choice(VIEWS), required=False, metavar="[VIEW]")
@click.option("--since", metavar="DATE", callback=_date, help="The first day to count.")
@click.option("--until", metavar="DATE", callback=_date, help="The last day to count.")
@click.option("--project", metavar="TEXT", callback=_project, help="Part of a project's path, or `.`.")
@click.option(
    "--timezone", "zone", metavar="ZONE", callback=_zone, help="Where days begin.  [default: local]"
)
@click.option("--last", type=click.IntRange(0), default=0, metavar="N", help="Only the latest N sessions.")
@click.option(
    "--min-calls", type=click.IntRange(0), default=1, metavar="N", help="Leave out shorter sessions."
)
@click.option(
    "--no-subagents", "subagents", flag_value=False, default=True, help="Leave out the calls of subagents."
)
@click.option(
    "--cap",
    type=click.IntRange(1),
    default=200_000,
    metavar="TOKENS",
    help="The context limit to try.  [default: 200000]",
)
@click.option("--split", metavar="DATE", callback=_date, help="before-after: the first day of `after`.")
@click.option("--daily", is_flag=True, help="before-after: add a row for each day.")
@click.option("--prompts", is_flag=True, help="sessions: show each opening prompt.")
@click.option("--all", "everything", is_flag=True, help="Show every row and lever.")
@click.option(
    "--no-index",
    "use_index",
    flag_value=False,
    default=True,
    help="Read only the transcripts on disk, and keep nothing.",
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--html", type=click.File("wb", lazy=True), metavar="FILE", help="Write a page with charts.")
def command(as_json: bool, as_csv: bool, html: IO[bytes] | None, **options: Any) -> None:
    """Show where Claude Code's money went, and what would have saved most.

    It reads the transcripts that Claude Code keeps, and needs no daemon.

    \b
    VIEW is one of:
      daily, monthly  Spending by day or by month
      blocks          Spending by five-hour window
      sessions        Spending by session
      breaks          Cache breaks and their causes
      gaps            How often a pause of each length broke the cache
      rewrites        Breaks that no pause, switch or shrinking explains
      first-call      What each session's first call read and wrote
      before-after    Whether a change on the day --split moved the bill
    """
    _check(options, formats=as_json + as_csv + bool(html), page=bool(html))
    # Nothing that the ledger makes in bulk is in a cycle, so looking for any is wasted time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    from cachefixctl.ledger.query import Ledger, Query

    ledger = Ledger(Query(**options))
    notes = ledger.notes()
    if html:
        from cachefixctl.ledger.page import render

        html.write(render(ledger).encode())
        notes.append(f"Wrote {printable(html.name)}.")
    elif as_json:
        print_json(ledger.data())
    elif as_csv:
        click.echo(ledger.report().tables[0].csv(), nl=False)
    else:
        print_lines(ledger.lines())
        return
    for note in notes:
        click.echo(note, err=True)


def _check(options: dict[str, Any], formats: int, page: bool) -> None:
    view, since, until, split = (options[name] for name in ("view", "since", "until", "split"))
    for name, owner in OWN_OPTIONS.items():
        if options[name] and view != owner:
            raise click.UsageError(f"--{name} belongs to `cachefixctl ledger {owner}`.")
    if formats > 1:
        raise click.UsageError("Choose one of --json, --csv and --html.")
    if page and view:
        raise click.UsageError(f"--html draws the whole ledger, so leave out `{view}`.")
    if view == "before-after" and not split:
        raise click.UsageError("Name the day of the change, as in --split 2026-11-30.")
    if since and until and since > until:
        raise click.UsageError("--since is after --until. Swap them.")
    if split and ((since and since >= split) or (until and until < split)):
        raise click.UsageError("--split must come after --since, and no later than --until.")

import sys
from functools import partial

import click

from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixd.base.errors import UserError


@click.command()
@click.option(
    "--top", type=click.IntRange(1), default=20, metavar="N", help="How many to show.  [default: 20]"
)
@click.option(
    "--pages",
    type=click.IntRange(1, 10),  # GitHub gives no more than 1,000 results
    default=2,
    metavar="N",
    help="Pages of 100 to read from each search, up to 10.  [default: 2]",
)
@json_option
@click.option("--markdown", is_flag=True, help="Print a Markdown table.")
def command(top: int, pages: int, as_json: bool, markdown: bool) -> None:
    """Rank Claude Code's public issues about cache and cost.

    It searches GitHub, with the token from GITHUB_TOKEN, GH_TOKEN or `gh auth token` if there is one.
    """
    from cachefixctl.known_issues import listing
    from cachefixctl.known_issues.github import GitHub, find_token
    from cachefixctl.known_issues.ranking import REPOSITORY, THEMES, gather, ranked

    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    tell = partial(click.echo, err=True)
    token = find_token()
    if not token:
        tell("Without a token this takes a few minutes. Set GITHUB_TOKEN, or run `gh auth login`.")
    with click.progressbar(THEMES, label="Searching", file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        results = gather(GitHub(token, tell), bar, pages)
    rows, found = ranked(results.issues.values())[:top], len(results.issues)
    if as_json:
        complete = not (results.fault or results.timed_out)
        print_json({"repository": REPOSITORY, "found": found, "complete": complete, "issues": rows})
    else:
        print_lines((listing.markdown if markdown else listing.text)(rows, found))
    if results.timed_out:
        tell("GitHub cut a search short, so some issues may be missing.")
    if results.fault:
        raise UserError(f"The list is incomplete. {results.fault}")

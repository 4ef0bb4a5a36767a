import os
from pathlib import Path

import click

from cachefixctl.hooks.handoff import listing
from cachefixctl.term.figures import span
from cachefixctl.term.layout import columns, print_json, print_lines, prose
from cachefixctl.term.output import json_option
from cachefixctl.term.text import printable
from cachefixd.base.errors import UserError


@click.command()
@click.argument("project", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@json_option
def command(project: Path | None, as_json: bool) -> None:
    """List a project's handoffs, and say which would load.

    PROJECT is the folder that Claude Code starts in: by default this one, or the nearest above with handoffs.
    """
    from cachefixctl.install.hooks import environment

    try:
        root = os.path.realpath(project) if project else listing.nearest_project()
        report = listing.survey(root, environment(Path(root)))
    except OSError as error:
        raise UserError(f"Cannot list the handoffs: {error}. Check that folder's owner and mode.") from error
    for fault in report.faults:
        click.echo(printable(fault), err=True)
    rows = report.handoffs
    if as_json:
        chosen = {"project": report.project, "starting": report.starting, "would_load": report.would_load}
        print_json(chosen | {"handoffs": [row._asdict() for row in rows]})
    elif not rows:
        print_lines([f"No handoffs in {printable(report.project)}."])
    else:
        who = "/clear in this session" if report.starting == "clear" else "A new session"
        what = os.path.basename(report.would_load) if report.would_load else "no handoff"
        table = [
            (os.path.basename(row.path), span(row.age_seconds), f"{row.size:,}", row.explanation)
            for row in rows
        ]
        listed = columns([("HANDOFF", "AGE", "BYTES", "STATE"), *table], right=(1, 2))
        print_lines([prose(f"{who} would load {what} in {report.project}."), "", *listed])

from typing import Any

import click

from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import dry_run_option, json_option, say
from cachefixctl.transcripts.options import filter_options, pause_garbage_collector


@click.command()
@click.argument("names", metavar="[CHANGE]...", nargs=-1)
@click.option("--apply", "applying", is_flag=True, help="Ask about each change, and make it.")
@click.option("--undo", "undoing", is_flag=True, help="Take back the changes.")
@click.option("--yes", "-y", is_flag=True, help="Take the recommended changes without asking.")
@click.option("--now", is_flag=True, help="Do not wait for open sessions to end.")
@dry_run_option
@filter_options
@json_option
def command(
    names: tuple[str, ...],
    applying: bool,
    undoing: bool,
    yes: bool,
    now: bool,
    dry_run: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Find the settings that lower your bill, and apply them.

    It replays your own history under other settings, and prints one plan: what each change would save, and
    what you would give up. It needs no daemon, and changes nothing without --apply.

    --apply edits your own settings.json, or with --project that project's settings.local.json. Name
    changes after --apply or --undo to take only those.
    """
    if applying and undoing:
        raise click.UsageError("Choose one of --apply and --undo.")
    applying = applying or (dry_run and not undoing)
    if not (applying or undoing) and (names or yes or now):
        raise click.UsageError("--yes, --now and names of changes go with --apply or --undo.")
    if as_json and (applying or undoing):
        raise click.UsageError("--json prints the plan. Leave out --apply, --undo and --dry-run.")
    names = tuple(name.lower() for name in names)
    if undoing:
        from cachefixctl.tune.undo import undo

        undo(names, chosen["project"], yes=yes or now, dry_run=dry_run)
        return
    pause_garbage_collector()
    from cachefixctl.transcripts.selection import Filters
    from cachefixctl.tune import follow_up, follow_up_report, report
    from cachefixctl.tune.plan import make_plan

    plan = make_plan(Filters(**chosen))
    for note in plan.history.notes:
        say(note, err=True)
    if applying:
        from cachefixctl.tune.apply import apply

        apply(plan, names, yes=yes, dry_run=dry_run, now=now)
        return
    receipts = follow_up.follow_ups(plan.history.selection)
    if as_json:
        print_json({**report.data(plan), "receipts": receipts})
    else:
        print_lines(
            [
                *(line for each in receipts for line in (*follow_up_report.lines(each), "")),
                *report.lines(plan),
            ]
        )

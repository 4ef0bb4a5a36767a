"""The course of `cachefixctl setup`."""

from dataclasses import dataclass

from cachefixctl.claude_code import routing
from cachefixctl.claude_code.settings import settings_path
from cachefixctl.hooks import NAMES
from cachefixctl.install import deploy, hooks, leaving, service
from cachefixctl.install.editor import Editor
from cachefixctl.install.plan import Plan, is_routed, make_plan
from cachefixctl.install.prompts import agree, offer_to_replace_lastro, show_diffs, warn_of_doubles
from cachefixctl.term.output import say
from cachefixd.base import paths
from cachefixd.base.errors import UserError
from cachefixd.settings.edit import set_values
from cachefixd.settings.secrets import redacted


@dataclass(frozen=True)
class Choices:
    proxy: bool
    service: bool
    status_line: bool
    hooks: bool


def set_up(choices: Choices, *, yes: bool, dry_run: bool) -> None:
    before = Editor(settings_path())
    plan = make_plan(before) if choices.proxy else None
    manager = service.manager() if plan and choices.service else None
    preview = _edited(choices, plan)
    if not dry_run:
        preview.change().check()
        if plan:
            deploy.check_ready(plan, manager)
    if plan:
        _describe(plan)
        if not is_routed(before):
            say(f"\n{routing.COSTS}{leaving.BYPASS_WARNING}\n")
            agree("Send Claude Code through cachefixd?", yes=yes or dry_run)
    if choices.hooks:
        offer_to_replace_lastro(before, NAMES, yes=yes or dry_run)
    if dry_run:
        units = manager.render(plan.job) if plan and manager else []
        config = set_values(plan.config, dry_run=True) if plan else ""
        show_diffs([config, *(unit.diff() for unit in units), preview.change().diff()])
        return
    # The file is read afresh: Claude Code may have saved it while we asked and waited.
    if plan is None:
        _edited(choices, plan).save()
    else:
        try:
            deploy.deploy(plan, manager, then=lambda: _edited(choices, plan).save())
        except UserError as error:
            raise UserError(f"{error} Set-up was taken back, and Claude Code is as it was.") from error
        say(f"cachefixd runs{f' under {manager.name}' if manager else ''} and reaches its upstream.")
    _report(choices, preview)


def _edited(choices: Choices, plan: Plan | None) -> Editor:
    editor = Editor(settings_path())
    if plan:
        plan.route(editor)
    if choices.status_line:
        hooks.add_status_line(editor)
    # Hooks that are there already get this installation's paths.
    hooks.set_hooks(editor, NAMES if choices.hooks else hooks.installed(editor.document))
    return editor


def _describe(plan: Plan) -> None:
    say(f"Claude Code → cachefixd at {plan.url} → {redacted(plan.upstream)}")
    if plan.config:
        say(f"A service sees no shell, so these go into {paths.config_file()}:")
        for key, value in plan.config.items():
            say(f"    {'.'.join(key)} = {redacted(str(value))}")
    for note in plan.notes:
        say(note)


def _report(choices: Choices, editor: Editor) -> None:
    if editor.change().changes:
        say(f"Updated {editor.path}. Restart Claude Code to use it; `cachefixctl setup --undo` reverts.")
    else:
        say(f"{editor.path} was already set up.")
    theirs = hooks.status_line_command(editor.document)
    if choices.status_line and "cachefixctl" not in theirs:
        say(
            "\nYour status line was kept. To show ours under it, make this its command:\n"
            f"    {hooks.chained_status_line(theirs)}"
        )
    if hooks.installed(editor.document):
        warn_of_doubles(editor)
    else:
        say(
            "\nThe context hooks end long sessions in time and hand their work on. They change how the"
            " model behaves, so they are not installed: `cachefixctl hooks install` adds them."
        )

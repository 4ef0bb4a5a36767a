"""The steps of `cachefixctl tune --undo`."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from cachefixctl.claude_code import sessions
from cachefixctl.install import configure, hooks
from cachefixctl.install.editor import Editor
from cachefixctl.install.prompts import agree, show_diffs
from cachefixctl.term.output import say
from cachefixctl.transcripts.history import select
from cachefixctl.transcripts.selection import Filters
from cachefixctl.tune import running
from cachefixctl.tune.receipt import Applied, Receipt
from cachefixd.base.errors import UserError
from cachefixd.settings.edit import set_values

# Taking these back leaves the prompts of open sessions as they are.
_HARMLESS = ("window", "skills")


def undo(names: Collection[str], project: str | None, *, yes: bool, dry_run: bool) -> None:
    """Without `names`, every change. With `project`, only those that were made for that folder."""
    receipt = Receipt.read()
    own = [each for each in receipt.own() if not project or _is_for(each, project)]
    if unknown := [name for name in names if name not in {each.name for each in own}]:
        known = ", ".join(dict.fromkeys(each.name for each in own)) or "none"
        raise UserError(f"No change called {unknown[0]!r} was applied. Those that were: {known}.")
    chosen = [each for each in reversed(own) if not names or each.name in names]
    if not chosen:
        say("There was nothing to undo.")
        return
    if any(each.name not in _HARMLESS and not each.is_extension for each in chosen):
        _warn_of_open_sessions(yes=yes or dry_run)
    editors, switches, reports = _take_back(chosen, receipt)
    if dry_run:
        diffs = [editor.change().diff() for editor in editors]
        show_diffs([*diffs, set_values(switches, dry_run=True) if switches else ""])
        return
    for editor in editors:
        editor.change().check()
    receipt.applied = [each for each in receipt.applied if each not in chosen]
    for editor in editors:
        still_tuned = any(each.file == str(editor.path) for each in receipt.applied)
        editor.save(forget=not still_tuned and not _is_set_up(editor))
    if switches:
        configure.change(switches, f"Disabled {', '.join(key[1] for key in switches)}.", dry_run=False)
    receipt.write()
    for line in reports:
        say(line)


def _is_for(applied: Applied, project: str) -> bool:
    return applied.project is not None and project in (applied.project, Path(applied.project).name)


def _take_back(
    chosen: list[Applied], receipt: Receipt
) -> tuple[list[Editor], dict[tuple[str, ...], Any], list[str]]:
    """In memory. Returns the edited files, the values for our own config, and what to tell the user."""
    editors: dict[str, Editor] = {}
    switches: dict[tuple[str, ...], Any] = {}
    reports = []
    for applied in chosen:
        if applied.is_extension:
            ours = applied.holding()
            switches |= {edit.key: edit.before for edit in ours}
        else:
            if applied.file not in editors:
                editors[applied.file] = Editor(Path(applied.file), with_backup=False)
                editors[applied.file].earlier = receipt.originals.get(applied.file, [])
            document = editors[applied.file].document
            ours = [edit for edit in applied.edits if edit.is_in(document.data)]
            for edit in ours:
                edit.take_back(document)
        if ours:
            reports.append(f"Took back {applied.name} in {applied.file}.")
        else:
            reports.append(f"You have changed {applied.name} since, so it stays as you left it.")
    return list(editors.values()), switches, reports


def _is_set_up(editor: Editor) -> bool:
    """Whether `setup` still needs its own record of this file."""
    document, record = editor.document, editor.record
    return bool(
        record.env or record.displaced or hooks.installed(document) or hooks.has_status_line(document)
    )


def _warn_of_open_sessions(*, yes: bool) -> None:
    if not sessions.running():
        return
    selection, _ = select(Filters(), with_apps=False)
    if warning := running.warning(running.open_sessions(selection, None), 0):
        say(warning)
        agree("Undo it now?", yes=yes)

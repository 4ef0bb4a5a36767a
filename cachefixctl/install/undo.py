"""The course of `cachefixctl setup --undo`."""

import os
import time
from pathlib import Path

from cachefixctl.claude_code import routing
from cachefixctl.claude_code.file_change import FileChange
from cachefixctl.claude_code.routing import BASE_URL
from cachefixctl.claude_code.settings import settings_path
from cachefixctl.daemon import client, private
from cachefixctl.install import config, hooks, leaving, service
from cachefixctl.install.editor import Editor
from cachefixctl.install.plan import adopt_base_url, is_routed, routed_files
from cachefixctl.install.prompts import agree, show_diffs
from cachefixctl.install.receipt import Receipt
from cachefixctl.term.figures import span
from cachefixctl.term.output import say
from cachefixd.base import paths
from cachefixd.base.errors import UserError
from cachefixd.pipeline.reports import ConversationReport
from cachefixd.settings.load import load

_MOST_NAMED = 20


def undo(*, yes: bool, dry_run: bool) -> None:
    manager = service.manager()
    files, unreadable = _files()
    previews = [_cleaned(path).change() for path in files]
    if manager.installed() or is_routed(Editor(settings_path())):
        _name_edited_conversations(yes=yes or dry_run, dry_run=dry_run)
    if dry_run:
        units = [FileChange.of(path, None) for path in manager.files()]
        show_diffs([*(each.diff() for each in (*previews, *units)), config.revert(dry_run=True)])
        return
    for preview in previews:
        preview.check()
    # The client first, so that it never points at a daemon that has gone.
    restored = [path for path in files if _cleaned(path).save(forget=True)]
    for path in restored:
        say(f"Restored {path}.")
    had_service = manager.installed()
    if had_service:
        service.announce_wait()
        manager.remove()
        say("Stopped and removed the service. Restart any Claude Code that is still open.")
    config.revert(dry_run=False)
    _report_leftovers()
    if restored or had_service:
        say(f"Your settings in {paths.config_file().parent} and the records in {paths.state_dir()} are kept.")
    else:
        say("There was nothing to undo.")
    if unreadable:
        raise UserError(" ".join(unreadable))


def _files() -> tuple[list[Path], list[str]]:
    """The files to clean, and the faults of others. A project's broken file must not keep a user proxied."""
    essential = {str(settings_path()), *routed_files()}
    files, faults = [], []
    for name in sorted({*essential, *Receipt.read().files}):
        try:
            _cleaned(Path(name))
            files.append(Path(name))
        except UserError as error:
            if name in essential:
                raise
            faults.append(str(error))
    return files, faults


def _cleaned(path: Path) -> Editor:
    editor = Editor(path)
    if editor.document.original is None:
        return editor  # deleted since, and not ours to bring back
    if not is_routed(editor) and (url := editor.env().get(BASE_URL)):
        _adopt(editor, str(url))
    for name in list(editor.record.env):
        editor.restore_env(name)
    hooks.remove_status_line(editor)
    hooks.set_hooks(editor, ())
    return editor


def _adopt(editor: Editor, url: str) -> None:
    """A base URL that we have no record of must still go if it leads to the service that is going."""
    proxy = load({}).proxy
    if service.manager().installed() and routing.same_place(url, routing.daemon_url(proxy)):
        adopt_base_url(editor, url, proxy.upstream)


def _edited_conversations(*, dry_run: bool) -> list[ConversationReport]:
    try:
        return leaving.edited_conversations()
    except client.DaemonDown:
        if dry_run:  # even a short-lived daemon writes to the state folder
            raise
    with (
        private.run_folder() as folder,
        private.started(os.environ, folder / "cachefixd.log") as (_, control),
    ):
        return leaving.edited_conversations(control)


def _name_edited_conversations(*, yes: bool, dry_run: bool) -> None:
    try:
        edited = _edited_conversations(dry_run=dry_run)
    except UserError:
        say(
            "cachefixd does not answer, so it cannot name the conversations that it edited. "
            + leaving.BYPASS_WARNING
        )
        return
    if not edited:
        say("No recent conversation carries edits.")
        return
    say(f"{leaving.BYPASS_WARNING} These carry edits:")
    for each in edited[:_MOST_NAMED]:
        name = f"{each.session_id or each.id}{' (subagent)' if each.agent_id else ''}"
        say(f"    {name}  {span(time.time() - each.last_used)} ago  {', '.join(each.edited_by)}")
    if len(edited) > _MOST_NAMED:
        say(f"    and {len(edited) - _MOST_NAMED} older ones")
    agree("Take Claude Code off the proxy?", yes=yes)


def _report_leftovers() -> None:
    if status := service.status():
        say(f"A cachefixd that is not the service still runs, as process {status.pid}.")
    elif routing.loopback_port(url := os.environ.get(BASE_URL, "")):
        say(f"This shell has {BASE_URL}={url}. If that was the proxy, unset it, in your profile too.")
    if "cachefixctl" in hooks.status_line_command(Editor(settings_path()).document):
        say(f"Your own status line in {settings_path()} still calls ours. Take that part out.")

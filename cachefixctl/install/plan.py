"""What `setup` will do about the proxy, worked out before anything is changed."""

import os
from dataclasses import dataclass
from typing import Any

from cachefixctl.claude_code import routing
from cachefixctl.claude_code.routing import BASE_URL, loopback_port, same_place
from cachefixctl.claude_code.settings import Chain, managed_documents
from cachefixctl.install import inherit, node_proxy
from cachefixctl.install.editor import Editor
from cachefixctl.install.listener import identify
from cachefixctl.install.manager import Job
from cachefixctl.install.receipt import Change, Receipt
from cachefixd.api.hosts import ANTHROPIC_URL, is_anthropic
from cachefixd.base.errors import UserError
from cachefixd.proxy.settings import ProxySettings
from cachefixd.settings.keys import Key
from cachefixd.settings.load import load
from cachefixd.settings.secrets import redacted
from cachefixd.settings.variables import ignored


@dataclass(frozen=True)
class Plan:
    url: str
    upstream: str
    config: dict[Key, Any]
    job: Job
    notes: list[str]

    def route(self, editor: Editor) -> None:
        """Point the client at the daemon."""
        current = editor.env().get(BASE_URL)
        if current and not is_routed(editor) and inherit.is_cache_proxy(str(current), os.environ):
            adopt_base_url(editor, current, self.upstream)
        if not is_anthropic(self.upstream):
            for name in routing.SWITCHES:
                editor.restore_env(name)
        environ = Chain.read().environment()
        for name, value in routing.client_variables(self.url, self.upstream, environ).items():
            editor.set_env(name, value)


def is_routed(editor: Editor) -> bool:
    change = editor.record.env.get(BASE_URL)
    return change is not None and change.after == editor.env().get(BASE_URL)


def adopt_base_url(editor: Editor, url: Any, upstream: str) -> None:
    """Record a proxy's address as ours, so that undoing leads to its upstream and not to a dead port."""
    editor.record.env[BASE_URL] = Change(None if is_anthropic(upstream) else upstream, url)


def routed_files() -> set[str]:
    return {path for path, each in Receipt.read().files.items() if BASE_URL in each.env}


def make_plan(editor: Editor) -> Plan:
    theirs = _users_environment(editor)
    routing.refuse_cloud(theirs)
    routed = routed_files()
    environ = inherit.daemon_environment(theirs, from_node=not routed)
    proxy = load(environ).proxy
    url = routing.daemon_url(proxy)
    _refuse_obstacles(proxy, theirs.get(BASE_URL, ""))
    if not is_routed(editor) and (others := routed - {str(editor.path)}):
        _refuse_second_upstream(environ.get(inherit.UPSTREAM, ANTHROPIC_URL), min(others))
    notes = [f"{name} has no effect on cachefix, so it is not carried over." for name in ignored(environ)]
    if (gateway := inherit.gateway(theirs)) and not same_place(gateway, proxy.upstream):
        notes.append(f"{inherit.UPSTREAM} wins over your base URL, {redacted(gateway)}.")
    elif theirs.get(BASE_URL) and not routed and inherit.UPSTREAM not in environ and not gateway:
        notes.append(
            f"Your base URL, {redacted(theirs[BASE_URL])}, is a cache proxy's. If that proxy had another"
            f" upstream than the one above, run set-up with {inherit.UPSTREAM} set to it."
        )
    return Plan(url, proxy.upstream, inherit.config_changes(environ), Job.of(proxy, environ), notes)


def _users_environment(editor: Editor) -> dict[str, str]:
    """What the client sees, less what an earlier set-up added."""
    own = Editor(editor.path)
    for name in list(own.record.env):
        own.restore_env(name)
    environ = Chain([own.document, *managed_documents()]).environment()
    if is_routed(editor):
        environ.pop(BASE_URL, None)  # it became the upstream then, and the config file has it now
    return environ


def _refuse_obstacles(proxy: ProxySettings, base_url: str) -> None:
    url = routing.daemon_url(proxy)
    if not proxy.port:
        raise UserError("A service needs a fixed port, and proxy.port is 0. Set another, such as 9801.")
    for address in filter(loopback_port, (url, base_url)):
        if identify(address).kind == "node-proxy":
            raise UserError(f"The Node proxy is running at {redacted(address)}. {node_proxy.how_to_stop()}")
    if node_proxy.starts_at_login():
        raise UserError(f"The Node proxy's service is still enabled. {node_proxy.how_to_stop()}")
    for name, hop in (
        ("upstream", proxy.upstream),
        ("proxy", proxy.https_proxy),
        ("proxy", proxy.http_proxy),
    ):
        if hop and same_place(hop, url):
            raise UserError(
                f"The {name} would be {url}, which is cachefixd itself. Take that address out of"
                f" {inherit.UPSTREAM}, HTTPS_PROXY and HTTP_PROXY, in your shell and in settings.json."
            )


def _refuse_second_upstream(wanted: str, other_file: str) -> None:
    """There is one daemon, and one account's credentials must not go to another's gateway."""
    current = load({}).proxy.upstream
    if not same_place(wanted, current):
        raise UserError(
            f"cachefixd already serves {other_file}, with the upstream {redacted(current)}, and this"
            f" folder uses {redacted(wanted)}. Use `cachefixctl run -- claude` for this one."
        )

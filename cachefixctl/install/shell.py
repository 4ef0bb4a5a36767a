"""The variables for a shell whose clients should use the running daemon."""

from cachefixctl.install import inherit, routing, service
from cachefixctl.install.editor import settings_path
from cachefixctl.install.routing import BASE_URL, same_place
from cachefixctl.term.text import printable
from cachefixd.base.errors import UserError
from cachefixd.settings.secrets import redacted


def variables_for_shell() -> tuple[dict[str, str], list[str]]:
    """The variables, and what would keep them from working."""
    environ = routing.client_environment()
    notes = []
    status = service.status()
    url, upstream = service.url(status), service.upstream(status)
    if not status:
        notes.append("cachefixd is not running. Start it with `cachefixctl service start` or `cachefixd`.")
    gateway = inherit.gateway(environ)
    if gateway and not same_place(redacted(gateway), redacted(upstream)):
        raise UserError(
            f"Your base URL is {printable(redacted(gateway))}, but the daemon's upstream is"
            f" {redacted(upstream)}, which would get that gateway's credentials."
            " Use `cachefixctl setup` or `cachefixctl run`."
        )
    if not same_place(routing.file_environment(settings_path()).get(BASE_URL, url), url):
        notes.append(f"{BASE_URL} in {settings_path()} outranks the shell. `cachefixctl run` wins over it.")
    return routing.client_variables(url, upstream, environ), notes

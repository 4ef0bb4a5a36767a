"""The one error that is meant for people."""


class UserError(Exception):
    """A fault that the user can fix. The message names the cause and the next step."""

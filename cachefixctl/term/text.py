"""Text from outside, made safe to show."""


def printable(text: str) -> str:
    """Escape whatever a terminal would take as a command, or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def short_id(session: str) -> str:
    """Enough of a session's id to find its transcript."""
    return printable(session[:8])

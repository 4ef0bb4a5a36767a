"""Masking the secrets that a setting's URL may hold."""

import re

# The scheme is optional, as it is in proxy variables, and a password may hold an unescaped "@" or "/".
_LOGIN = re.compile(r"""(://)[^\s"']*@|(^|["'])[^\s"':/]+:(?!//)[^\s"']*@""")
_QUERY = re.compile(r"""(://[^\s"'?]*\?)[^\s"']+""")


def redacted(text: str) -> str:
    """`text` without the login or the query of any URL in it."""
    return _QUERY.sub(r"\1***", _LOGIN.sub(r"\1\2***@", text))

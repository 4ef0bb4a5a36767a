"""What the control API says of the server."""

import msgspec


class Counters(msgspec.Struct, kw_only=True):
    requests: int = 0  # given to the handler
    refused: int = 0  # from a web page, for another host, too large, or not HTTP
    upstream_errors: int = 0
    internal_errors: int = 0
    hang_ups: int = 0  # the client left before its response was complete
    accept_errors: int = 0  # a connection had to wait, mostly for want of file descriptors

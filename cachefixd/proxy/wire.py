"""HTTP/1.1 messages as bytes, in both directions. httptools does the parsing. There is no I/O here.

With h11 and httpcore in its place, the latency benchmark's time to first byte is about half as long again.
"""

import httptools

from cachefixd.proxy.messages import Headers

MAX_HEAD_BYTES = 128 * 1024
LAST_CHUNK = b"0\r\n\r\n"

_BLANK_LINE = b"\r\n\r\n"


class InvalidHttp(Exception):
    """The message names the fault and quotes no input, which may be a credential or a prompt."""


class Message:
    """What has been parsed of one message. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.target = self.reason = b""
        self.headers: Headers = []
        self.chunks: list[bytes] = []  # of the body; the reader takes them out
        self.has_head = self.complete = False
        self.has_surplus = False  # other bytes followed its end

    def on_message_begin(self) -> None:
        self.has_surplus = self.complete

    def on_url(self, piece: bytes) -> None:
        self.target += piece

    def on_status(self, piece: bytes) -> None:
        self.reason += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.has_head:  # later ones are trailers
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, chunk: bytes) -> None:
        if not self.complete:
            self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = True


class _Parser:
    """Parses one message. Its methods raise `InvalidHttp`."""

    def __init__(
        self, message: Message, http: httptools.HttpRequestParser | httptools.HttpResponseParser
    ) -> None:
        self.message = message
        self._http = http
        self._head_bytes = 0
        self._last_fed = b""
        self.version, self.keep_alive = "1.1", False

    def feed(self, data: bytes | memoryview) -> None:
        try:
            self._http.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # an offer to change protocols, which is ignored
        except httptools.HttpParserError as error:
            if not self.message.complete:
                fault = "invalid target" if isinstance(error, httptools.HttpParserInvalidURLError) else error
                raise InvalidHttp(str(fault).lower()) from None
            self.message.has_surplus = True

    def feed_head(self, data: bytes) -> bytes:
        """Feed no more than the head, and return the rest."""
        end = self._feed_to_blank_line(data, 0)
        self._head_bytes += end
        if self._head_bytes > MAX_HEAD_BYTES:
            raise InvalidHttp("the headers are too long")
        if self.message.has_head:
            self.version, self.keep_alive = self._http.get_http_version(), self._http.should_keep_alive()
        return data[end:]

    def _feed_to_blank_line(self, data: bytes, start: int) -> int:
        """httptools cannot say where a head or a chunked body ended, but both end in a blank line."""
        before = self._last_fed
        if before and (at := (before + data[start : start + 3]).find(_BLANK_LINE)) >= 0:
            end = start + at + len(_BLANK_LINE) - len(before)
        else:
            at = data.find(_BLANK_LINE, start)
            end = at + len(_BLANK_LINE) if at >= 0 else len(data)
        self._last_fed = (before + data[max(start, end - 3) : end])[-3:]
        self.feed(memoryview(data)[start:end])
        return end


class RequestParser(_Parser):
    def __init__(self) -> None:
        message = Message()
        self._request = httptools.HttpRequestParser(message)
        super().__init__(message, self._request)

    @property
    def method(self) -> bytes:
        return self._request.get_method()


class ChunkedBodyParser(RequestParser):
    """Apart from the head's parser, because httptools skips the body of a request that offers an upgrade."""

    def __init__(self) -> None:
        super().__init__()
        self.feed(encode_head(b"POST / HTTP/1.1", [(b"Transfer-Encoding", b"chunked")]))

    def feed_body(self, data: bytes) -> bytes:
        """Feed no more than the body, and return the rest."""
        end = 0
        while end < len(data) and not self.message.complete:
            end = self._feed_to_blank_line(data, end)
        return data[end:]


class ResponseParser(_Parser):
    def __init__(self) -> None:
        message = Message()
        self._response = httptools.HttpResponseParser(message)
        # RFC 9112 lets chunking override a length, and a line end in a bare LF. Some gateways need that.
        self._response.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        super().__init__(message, self._response)

    @property
    def status(self) -> int:
        return self._response.get_status_code()


def encode_head(first_line: bytes, headers: Headers) -> bytes:
    head = b"\r\n".join([first_line, *map(b": ".join, headers), b"\r\n"])
    if not head.count(b"\r") == head.count(b"\n") == len(headers) + 2:
        raise ValueError("a header holds a line break")
    return head


def encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)

import pytest

from cachefixd.prompt.caller import Caller

KEY, LOGIN = b"sk-ant-api03-made-up", b"sk-ant-oat01-made-up"


@pytest.mark.parametrize(
    ("headers", "auth"),
    [
        ({b"x-api-key": KEY}, "api-key"),
        ({b"Authorization": b"Bearer " + KEY}, "api-key"),
        ({b"Authorization": b"Bearer " + KEY, b"x-api-key": KEY}, "api-key"),
        ({b"Authorization": b"Bearer a-gateways-token", b"x-api-key": KEY}, "token"),
        ({b"Authorization": b"Bearer " + LOGIN}, "subscription"),
        ({b"x-api-key": LOGIN}, "subscription"),
    ],
)
def test_a_credential_is_known_in_either_header(headers, auth):
    assert Caller.of(list(headers.items())).auth == auth

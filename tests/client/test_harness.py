import socket

import pytest

from tests.client.harness import LATEST, VERSIONS, Client
from tests.support import needs


@pytest.mark.parametrize("version", VERSIONS)
def test_a_tool_loop_and_its_resume_go_through_the_simulator(client, api, version):
    client.run("Look around", [client.read("a.py"), client.read("b.py"), client.bash("echo $((6 * 7))")])
    first_session = client.session_id
    assert not api.misses
    result = client.resume("Look again", [client.read("c.py")])

    assert (result["session_id"], result["result"]) == (first_session, "Finished job 1 in 1 steps.")
    assert not api.rejections
    loop = [exchange for exchange in api.log if exchange.json.get("tools")]
    assert [bool(exchange.usage.cache_read) for exchange in loop[:4]] == [False, True, True, True]
    # This one rewords a tool on its first resume.
    assert api.misses == ([loop[4]] if version == "2.1.223" else [])
    seen = loop[-1].view
    assert "compute('c.py', 120)" in seen.text
    assert ("user", "42") in seen.parts
    assert sum(block.get("type") == "thinking" for block in assistant_blocks(loop[-1])) == 5


def assistant_blocks(exchange):
    return [b for m in exchange.json["messages"] if m["role"] == "assistant" for b in m["content"]]


def test_the_client_is_not_launched_beside_another_interface(monkeypatch, home, director):
    needs.program("git")
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    # A version that is not installed, so that a broken guard would start nothing.
    client = Client(f"{LATEST}-absent", "http://127.0.0.1:1", director, home)
    with pytest.raises(RuntimeError, match="only loopback"):
        client.run("Hello")

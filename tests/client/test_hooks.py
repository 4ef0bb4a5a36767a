"""The installed hooks under the real client."""

import re
import subprocess

import pytest

from cachefixctl.simulator import text, tool_use
from tests.client.harness import VERSIONS
from tests.hooks.support import iso
from tests.support.daemon import Daemon, ctl, wait_until

WARNING = "has passed the user's limit of"
HOLD = "so its work should move to a fresh session"
NOTES = "Remaining: teach the parser about walruses."
PASTED_LOG = "one more line of a long log\n" * 29_000  # just over 200k tokens


@pytest.fixture
def client(client, director):
    def wait_for_transcript(request):
        """The client saves its rows in batches, which a simulated reply is quick enough to overtake."""
        blocks = [block for message in request.messages for block in message.blocks]
        if calls := [block.data["id"] for block in blocks if block.type == "tool_use"]:
            folder = client.config / "projects"
            wait_until(
                lambda: any(calls[-1].encode() in each.read_bytes() for each in folder.rglob("*.jsonl"))
            )

    director.before_reply = wait_for_transcript
    ctl("hooks", "install")
    return client


def handoff_path(client):
    return client.project / ".claude" / f"handoff-{client.session_id[:8]}.md"


def handoff_reply(client):
    tag = handoff_path(client).stem
    return text(f"<{tag}>\n{NOTES}\n</{tag}>\nPlease run /clear.")


def transcript_of(client):
    return next(client.config.glob(f"projects/*/{client.session_id}.jsonl"))


def shown_to_user(client):
    return "".join(
        row for row in transcript_of(client).read_text().splitlines() if '"hook_system_message"' in row
    )


def make_idle(client):
    transcript = transcript_of(client)
    transcript.write_text(
        re.sub(r'"timestamp":"[^"]+"', f'"timestamp":"{iso(7300)}"', transcript.read_text())
    )


def latest(api):
    """What the model saw in the last call of a main conversation."""
    return next(each for each in reversed(api.log) if each.json.get("tools")).view.text


def test_a_large_session_hands_off_to_its_successor_alone(client, api):
    with client.talk() as say:
        say("Hello")
        assert WARNING not in latest(api)
        path = handoff_path(client)
        say(
            PASTED_LOG,
            [client.read("a.py"), client.read("b.py"), text("That is all."), handoff_reply(client)],
        )
        assert api.log[-1].usage.context > 200_000
        assert (latest(api).count(WARNING), latest(api).count(HOLD)) == (1, 1)
        assert path.read_text() == NOTES + "\n"

        say("One more thing")
        assert (latest(api).count(WARNING), latest(api).count(HOLD)) == (2, 1)

        client.run("A second session")
        assert NOTES not in latest(api)
        assert f"{path.name}: belongs to another session" in latest(api)

        say("/clear")
        say("Carry on")
        assert f"<handoff>\n{NOTES}\n</handoff>" in latest(api)
        assert "(gen 2)" in latest(api)
        assert api.log[-1].usage.context < 50_000
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=client.project)
    assert (status, api.rejections, api.misses) == (b"", [], [])


@pytest.mark.parametrize("version", VERSIONS)
def test_an_unattended_run_hands_off_with_no_permission_at_all(client, api, version):
    client.configure(permissions={"allow": [], "deny": ["Write", "Edit", "Bash"]})
    client.env["HANDOFF_HOURS"] = "0"
    client.run("Hello")
    client.env |= {"HANDOFF_HOURS": "1", "EVICTION_LIMIT": "1000"}
    result = client.resume("Work", [text("That is all."), handoff_reply(client)])
    assert (result["permission_denials"], handoff_path(client).read_text()) == ([], NOTES + "\n")
    assert latest(api).count(HOLD) >= 1
    assert ("hook_blocking_error" in transcript_of(client).read_text()) == (version == "2.1.117")
    assert "the handoff is saved" in shown_to_user(client)

    del client.env["EVICTION_LIMIT"]
    client.run("Carry on")
    assert f"<handoff>\n{NOTES}\n</handoff>" in latest(api)
    assert "loaded the handoff" in shown_to_user(client)


def test_a_fork_gets_the_expiry_notice_once(client):
    client.env |= {"CONTEXT_LIMIT": "1000", "HANDOFF_HOURS": "0"}
    client.run("Hello")
    make_idle(client)
    client.fork("I am back")
    assert shown_to_user(client).count("again to cache") == 1


@pytest.mark.parametrize("version", VERSIONS)
def test_the_longest_handoff_reaches_the_model_inside_its_wrapper(client, api, version):
    client.run("Hello")
    client.write(handoff_path(client), "A line of notes.\n" * 1000)
    client.run("Carry on")
    assert latest(api).count("A line of notes.\n") > 450
    assert "\n</handoff>\nThe notes were cut to fit." in latest(api)
    assert "TRIP" in latest(api)


def test_a_subagent_is_not_warned(client, api, director):
    client.env |= {"CONTEXT_LIMIT": "1000", "HANDOFF_HOURS": "0"}
    client.run("Delegate", [client.read("a.py"), director.subagent("Look", [client.read("b.py")])])
    of_subagent = [each for each in api.log if "x-claude-code-agent-id" in each.headers]
    assert len(of_subagent) >= 2
    assert not any(WARNING in each.view.text for each in of_subagent)
    assert any(WARNING in each.view.text for each in api.log)


def test_the_guard_is_quiet_after_a_compaction(client, api):
    client.env |= {"CONTEXT_LIMIT": "1000", "HANDOFF_HOURS": "0"}
    with client.talk() as say:
        say("Hello", [client.read("a.py"), client.read("b.py")])
        say("/compact")
        say("Carry on")
        assert WARNING not in latest(api).rpartition("Carry on")[2]
        say("Carry on")
        assert WARNING in latest(api).rpartition("Carry on")[2]


@pytest.mark.parametrize("version", VERSIONS)
def test_an_expired_cache_is_news_for_the_user_alone(client, api, version):
    client.env |= {"CONTEXT_LIMIT": "1000", "HANDOFF_HOURS": "0"}
    client.run("Hello")
    make_idle(client)
    client.resume("I am back")
    assert re.search(r"after 2h 0\dm idle.* again to cache \d+k tokens \(about \$", shown_to_user(client))
    assert "has likely expired" not in latest(api)


@pytest.mark.parametrize("version", ["2.1.223", "2.1.358"])
def test_the_hooks_cause_no_miss_through_the_daemon(client, api, server, version):
    client.env |= {"CONTEXT_LIMIT": "1000", "EVICTION_LIMIT": "1000"}
    part = tool_use("Read", file_path=str(client.project / "a.py"), limit=10)
    with Daemon(server.url) as daemon:
        client.env["ANTHROPIC_BASE_URL"] = daemon.url
        with client.talk() as say:
            say("Look", [client.read("b.py"), part, client.read("c.py")])
            say("Look again", [client.read("d.py")])
            say("And again")
            for spoken in WARNING, HOLD, "continue with offset=11", "TRIP":
                assert spoken in latest(api)
            client.write(handoff_path(client), NOTES)
            say("/clear")
            say("Carry on", [part, client.read("e.py")])
            say("And on")
            assert NOTES in latest(api)
    assert (api.rejections, [each.rewritten_bytes for each in api.misses]) == ([], [])

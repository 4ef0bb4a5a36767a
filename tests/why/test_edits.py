import json

from tests.support.daemon import ctl
from tests.support.rig import Rig
from tests.why import changes
from tests.why.changes import MODEL
from tests.why.programs import loop, program


def edits(*arguments):
    return json.loads(ctl("edits", "--json", *arguments).stdout)


def test_old_and_new_edits_are_listed_with_no_daemon_running():
    with Rig(enable=["read-dedupe", "cache-diagnostics"]) as rig:
        chat = rig.chat(model=MODEL, session_id="edited")
        chat.ask("Read a.py b.py a.py")
        changes.system_rule(chat)
        changes.add_tool(chat)
        chat.ask("Read c.py")
        chat.say("Thanks")
        client_body = chat.body()
        chat.send()
        sent = rig.last.body
        aside = {"x-claude-code-request-class": "auxiliary"}
        rig.chat(session_id="edited", extra_headers=aside).ask("Give this a title")
    found = edits()
    assert (found["client_bytes"], found["sent_bytes"]) == (len(client_body), len(sent))
    listed = {(edit["place"], *edit["extensions"], edit["action"]) for edit in found["edits"]}
    assert listed >= {
        ("tools", "tool-set-pin", "restore"),
        ("system prompt", "context-pin", "restore"),
        ("turn 4", "read-dedupe", "replace"),
        ("turn 5", "context-pin", "note"),
        ("request", "cache-diagnostics", "parameter"),
    }
    texts = [edit["text"] for edit in found["edits"] if edit["text"]]
    assert len(texts) >= 2
    assert all(json.dumps(text, ensure_ascii=False)[1:-1].encode() in sent for text in texts)
    assert "Rule 80" in ctl("edits", "--full").stdout


def test_a_named_session_and_one_without_edits():
    with Rig(enable=["read-dedupe"]) as rig:
        rig.chat(session_id="first-1").ask("Read a.py a.py")
        rig.chat(session_id="second-1").ask("Read b.py")
    assert ctl("edits").stdout.startswith("No edit in the latest request")
    assert [edit["extensions"] for edit in edits("--session", "fir")["edits"]] == [["read-dedupe"]]
    unknown = ctl("edits", "--session", "%", check=False)
    assert unknown.returncode == 1 and "No request of % is on record" in unknown.stderr


def test_markers_of_a_program_without_a_session():
    with Rig(enable=["auto-cache"]) as rig:
        loop(program(rig.transport), calls=4)
    added = [edit["detail"] for edit in edits()["edits"]]
    assert len(added) == rig.last.body.count(b'"cache_control"') > 0
    assert all(detail.startswith("added a 5m marker") for detail in added)


def test_nothing_on_record():
    assert "No request is on record" in ctl("edits", check=False).stderr

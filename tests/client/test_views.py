"""`run`'s summary, `edits` and `top`, on what the real client sends and writes."""

import json

from tests.support.daemon import CACHEFIXCTL, Daemon, ctl


def test_a_run_can_be_looked_into_afterwards(client, server, api, home, monkeypatch):
    client.env["CACHE_FIX_PROXY_UPSTREAM"] = server.url
    del client.env["ANTHROPIC_BASE_URL"]
    file, direct = home / "summary.json", client.command
    run = [CACHEFIXCTL, "run", "--enable=read-dedupe,tool-defer,cache-diagnostics", f"--summary={file}", "--"]
    monkeypatch.setattr(client, "command", lambda *words: [*run, *direct(*words)])
    client.run("Look around", [client.read("a.py")])

    billed = json.loads(file.read_text())["billed"]
    assert billed["calls"] == len(api.log) and billed["dollars"] > 0
    edits = json.loads(ctl("edits", "--json").stdout)
    assert edits["sent_bytes"] == len(api.log[-1].body)
    assert ["cache-diagnostics"] in [edit["extensions"] for edit in edits["edits"]]
    with Daemon(server.url) as daemon:
        [conversation] = daemon.json("top")["conversations"]
    assert conversation["project"] == str(client.project)
    assert conversation["billed_dollars"] == billed["dollars"]

"""The table in `matching`, row by row, and accounts."""

import base64
import json

import pytest

from cachefixctl.simulator.conversation import BETAS
from cachefixd.base import paths
from cachefixd.journal.accounts import Accounts
from cachefixd.journal.matching import Evidence, Verdict
from tests.pipeline import drifts

PROVEN, UNPROVEN, NO_MATCH = Verdict.PROVEN, Verdict.UNPROVEN, Verdict.NO_MATCH
TABLE = [
    ("answered", PROVEN),
    ("same_session same_words", PROVEN),
    ("same_session shares_call", PROVEN),
    ("same_session", NO_MATCH),
    ("same_words witnessed", PROVEN),
    ("witnessed", NO_MATCH),
    ("same_words shares_call same_head", NO_MATCH),
    ("no_sessions same_words shares_call", UNPROVEN),
    ("no_sessions same_words contradicted", NO_MATCH),
    ("no_sessions shares_call same_head", NO_MATCH),
    ("same_words identical", UNPROVEN),
    ("same_words identical contradicted", NO_MATCH),
    ("same_depth same_session same_words", PROVEN),
    ("same_depth same_session shares_call", NO_MATCH),
    ("same_depth first same_session same_words", NO_MATCH),
    ("same_depth first same_session same_words same_head", PROVEN),
    ("same_depth same_words witnessed", NO_MATCH),
    ("same_depth same_words identical witnessed", PROVEN),
    ("same_depth same_words identical", UNPROVEN),
    ("same_depth first same_words identical", NO_MATCH),
    ("same_depth first same_words identical no_sessions", UNPROVEN),
]


@pytest.mark.parametrize(("facts", "verdict"), TABLE)
def test_the_verdict(facts, verdict):
    evidence = Evidence(**dict.fromkeys(facts.split(), True))
    assert evidence.verdict is verdict
    assert evidence._replace(same_account=False).verdict is (UNPROVEN if verdict is PROVEN else NO_MATCH)


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def account(header, credential, **client):
    fields = {"metadata": {"user_id": json.dumps(client)}} if client else {}
    return Accounts(paths.state_dir()).identify([(header.encode(), credential.encode())], fields)


def test_an_account_outlasts_its_token_and_is_no_other_account():
    same = [
        [("x-api-key", "sk-ant-api03-a", {}), ("Authorization", "Bearer sk-ant-api03-a", {"device_id": "d"})],
        [("x-api-key", "sk-ant-api03-b", {"device_id": "d"})],
        [
            ("authorization", f"Bearer sk-ant-oat01-{n}", {"account_uuid": "u1", "device_id": "d"})
            for n in "12"
        ],
        [("authorization", "Bearer sk-ant-oat01-3", {"account_uuid": "u2", "device_id": "d"})],
        [("authorization", f"Bearer {jwt(iss='i', sub='ann', exp=n)}", {}) for n in (1, 2)],
        [("authorization", f"Bearer {jwt(iss='i', sub='bob')}", {})],
        [("authorization", f"Bearer helper-{n}", {"device_id": "d"}) for n in "12"],
        [("authorization", "Bearer gateway-1", {})],
        [("authorization", "Bearer gateway-2", {})],
    ]
    names = [
        {account(header, credential, **client) for header, credential, client in group} for group in same
    ]
    assert [len(group) for group in names] == [1] * len(same)
    assert len(set.union(*names)) == len(same)


def test_the_digest_is_salted(home):
    headers = [(b"x-api-key", b"sk-ant-api03-a")]
    assert Accounts(home / "one").identify(headers, {}) != Accounts(home / "two").identify(headers, {})


def repaired_chat(rig, **options):
    chat = rig.chat(**options)
    chat.ask("Task 1: a.py b.py")
    drifts.git_state(chat, 1)
    chat.ask("Task 2")
    assert b"(clean)" in rig.last.body
    return chat


def test_another_key_gets_none_of_the_kept_text_and_no_binding_error(rig):
    rig.api.accounts = dict.fromkeys(["sk-ant-api03-made-up", "sk-ant-api03-other"], "one organisation")
    chat = repaired_chat(rig)
    chat.extra_headers["x-api-key"] = "sk-ant-api03-other"
    chat.ask("Task 3")
    assert b"(clean)" not in rig.last.body
    assert not rig.api.rejections


def test_a_refreshed_token_keeps_the_repairs(rig):
    chat = repaired_chat(
        rig, betas=[*BETAS, "oauth-2025-04-20"], extra_headers={"authorization": "Bearer sk-ant-oat01-first"}
    )
    rig.restart()
    chat.extra_headers["authorization"] = "Bearer sk-ant-oat01-second"
    chat.ask("Task 3")
    assert b"(clean)" in rig.last.body

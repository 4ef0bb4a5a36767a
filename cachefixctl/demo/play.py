"""Playing the story along each route, and reading the results off the simulator."""

import time
from dataclasses import asdict
from itertools import takewhile
from typing import Any, NamedTuple

from cachefixctl.daemon import client
from cachefixctl.demo.sandbox import sandbox
from cachefixctl.demo.story import MODEL, SCENES
from cachefixctl.simulator import Bill, Exchange, Simulator, serve
from cachefixctl.simulator.conversation import Conversation, in_process, over_http, reader
from cachefixctl.simulator.transports import Transport
from cachefixd.accounting.reports import Repaired


class Take(NamedTuple):
    """One scene along one route."""

    calls: list[Exchange]
    started: float
    ended: float


def run() -> dict[str, Any]:
    with serve(Simulator(reader)) as server, sandbox(server.url) as daemon:
        api = Simulator(reader)
        routes = {"direct": _play(api, in_process(api))}
        routes["cachefixd"] = _play(server.api, over_http(daemon.url))
        client.enable("read-dedupe", at=daemon.control)
        server.api = Simulator(reader)  # each route starts with a cold cache
        routes["read-dedupe"] = _play(server.api, over_http(daemon.url))
        return _report(routes, client.why(at=daemon.control).repairs)


def _report(routes: dict[str, list[Take]], repairs: list[Repaired]) -> dict[str, Any]:
    return {
        "simulated": True,
        "model": MODEL,
        "calls": sum(len(take.calls) for take in routes["direct"]),
        "bills": {
            route: asdict(Bill.of(call for take in takes for call in take.calls))
            for route, takes in routes.items()
        },
        "scenes": [
            {
                "title": scene.title,
                "clients": scene.clients,
                "cache_write": {
                    route: Bill.of(takes[at].calls).cache_write for route, takes in routes.items()
                },
                "repairs": _repairs(repairs, routes["cachefixd"][at]),
                "notes": _notes(routes["direct"][at].calls[0], routes["cachefixd"][at].calls[0]),
            }
            for at, scene in enumerate(SCENES)
        ],
    }


def _play(api: Simulator, transport: Transport) -> list[Take]:
    chat, takes = Conversation(transport, model=MODEL), []
    for scene in SCENES:
        if scene.drift:
            scene.drift(chat)
        before, started = len(api.log), time.time()
        chat.ask(scene.prompt)
        takes.append(Take(api.log[before:], started, time.time()))
    return takes


def _repairs(reported: list[Repaired], take: Take) -> list[dict[str, str]]:
    return [
        {"extension": each.extension, "block": each.block}
        for each in reported
        if take.started <= each.time < take.ended
    ]


def _notes(direct: Exchange, proxied: Exchange) -> list[str]:
    """What the model read in the last turn that the client did not send."""
    last_turn = list(takewhile(lambda part: part[0] != "assistant", reversed(proxied.view.parts)))
    sent = direct.view.parts
    return [text for role, text in reversed(last_turn) if (role, text) not in sent]

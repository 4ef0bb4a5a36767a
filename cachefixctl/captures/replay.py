"""Playing saved requests along several routes at once, and comparing the bills."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import trio

from cachefixctl.captures.load import CapturedRequest
from cachefixctl.captures.routes import Direct, Proxied
from cachefixctl.captures.variants import Variant
from cachefixctl.simulator import Exchange
from cachefixd.api.prices import Prices
from cachefixd.api.usage import Usage
from cachefixd.base.errors import UserError


class Tokens(msgspec.Struct, kw_only=True):
    """The input side of a bill."""

    cache_write: int
    cache_read: int
    input: int


class Outcome(Tokens, kw_only=True):
    name: str
    extensions: list[str]
    dollars: float  # leaves out unpriced models
    refused: int  # requests that the simulator took directly, and not along this route
    resent: int  # requests that it took only once an edit was left out


class Report(msgspec.Struct, kw_only=True):
    simulated: bool = True
    signatures_checked: bool = False
    requests: int  # those in the bills
    seconds: float
    failed: int  # left out: the API did not answer them when they were captured
    refused: int  # left out: the simulator refuses them as the client wrote them
    first_refusal: str | None
    unpriced_models: list[str]
    subscriber: bool
    routes: list[Outcome]  # direct comes first
    captured: Tokens | None  # what the API itself counted, if the capture has it for every request


def replay(requests: Iterable[CapturedRequest], variants: list[Variant]) -> Report:
    with ExitStack() as stack:
        routes = []
        for variant in variants:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="cachefix-replay-")))
            routes.append(Proxied(variant.settings, folder))
        run = _Run(routes)
        try:
            trio.run(run.play, requests)
        except BaseExceptionGroup as group:  # a bad file, or Ctrl-C
            raise group.exceptions[0] from None
        return run.report(variants)


class _Run:
    def __init__(self, routes: list[Proxied]) -> None:
        self._direct, self._routes = Direct(), routes
        self._times: list[float] = []
        self._captured: list[Usage | None] = []
        self._refusals: list[str] = []
        self._failed = 0
        self._subscriber = False

    async def play(self, requests: Iterable[CapturedRequest]) -> None:
        async with trio.open_nursery() as nursery:
            for route in self._routes:
                nursery.start_soon(route.engine.run)
            for saved in requests:
                await self._play_one(saved)
            nursery.cancel_scope.cancel()

    async def _play_one(self, saved: CapturedRequest) -> None:
        if saved.about.status != 200:
            self._failed += 1
            return
        now = saved.about.time or (self._times[-1] if self._times else 1)
        await self._direct.play(saved, now)
        if self._direct.answers[-1].rejection:
            self._refusals.append(f"{saved.name}: {self._direct.answers.pop().error}")
            return
        for route in self._routes:
            await route.play(saved, now)
        self._times.append(now)
        self._captured.append(saved.about.usage)
        self._subscriber |= saved.caller.auth == "subscription"

    def report(self, variants: list[Variant]) -> Report:
        if self._refusals and not self._times:
            raise UserError(f"The simulator refuses every request. The first: {self._refusals[0]}")
        if not self._times:
            raise UserError("There is no request that the API answered. Capture some more, and try again.")
        prices, known = Prices(variants[0].settings.prices), [each for each in self._captured if each]
        models = {answer.response["model"] for answer in self._direct.answers}
        return Report(
            requests=len(self._times),
            seconds=max(self._times) - min(self._times),
            failed=self._failed,
            refused=len(self._refusals),
            first_refusal=next(iter(self._refusals), None),
            unpriced_models=sorted(model for model in models if not prices.rates(model)),
            subscriber=self._subscriber,
            routes=[
                _outcome("direct", [], self._direct.answers, 0, prices),
                *(
                    _outcome(
                        each.name,
                        each.enabled,
                        route.answers,
                        route.engine.pipeline.counters["resent"],
                        prices,
                    )
                    for each, route in zip(variants, self._routes, strict=True)
                ),
            ],
            captured=Tokens(**_sums(known)) if len(known) == len(self._captured) else None,
        )


def _sums(usages: list[Usage]) -> dict[str, int]:
    return {kind: sum(getattr(usage, kind) for usage in usages) for kind in Tokens.__struct_fields__}


def _outcome(
    name: str, extensions: list[str], answers: list[Exchange], resent: int, prices: Prices
) -> Outcome:
    served = [answer for answer in answers if not answer.rejection]
    return Outcome(
        **_sums([answer.usage for answer in served]),
        name=name,
        extensions=extensions,
        dollars=sum(prices.cost(answer.response["model"], answer.usage) or 0 for answer in served),
        refused=len(answers) - len(served),
        resent=resent,
    )

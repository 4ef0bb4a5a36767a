"""The control API's replies about the daemon itself. The command line decodes into these types too.

After an upgrade the old daemon runs until it is restarted, so a field added to any reply needs a default.
"""

from typing import Literal

import msgspec

from cachefixd.accounting.reports import EffectsByBilling, Saving, TelemetryReport
from cachefixd.extension_api.reports import ExtensionReport
from cachefixd.pipeline.reports import PipelineReport
from cachefixd.proxy.reports import Counters


class Health(msgspec.Struct, kw_only=True):
    """Any local user can read this, so it holds nothing about the upstream or the traffic."""

    status: Literal["ok", "stopping"]
    service: str = "cachefixd"
    version: str
    instance: str  # random; the same value on the owner-only socket proves whose daemon this is


class Stats(msgspec.Struct, kw_only=True):
    started: float
    in_flight: int
    server: Counters
    telemetry: TelemetryReport
    pipeline: PipelineReport
    savings: dict[str, Saving]  # estimated, by extension
    forgone: dict[str, Saving]  # what would have been saved while edits were paused
    extensions: list[ExtensionReport]
    by_billing: EffectsByBilling = {}  # the savings, and the misses, of billed and of subscription calls
    budget_refusals: dict[str, int] = {}  # requests, by the budget's name; "fault" if none could be kept


class Status(Stats, kw_only=True):
    status: str
    version: str
    instance: str
    pid: int
    url: str
    paused: bool
    upstream: str
    upstream_error: str | None
    config_file: str
    config_error: str | None
    address_changed: bool  # the settings name another address, which takes a restart
    overrides: dict[str, str]
    ignored: list[str]
    budgets_reached: list[str] = []  # such as "The daily budget of API key 07be52"
    budget_fault: str | None = None
    metrics_url: str | None = None
    metrics_error: str | None = None  # why metrics are on and not served


class Process(msgspec.Struct, kw_only=True):
    """The part of `Status` that every release sends: enough to find a daemon and to replace it."""

    version: str
    instance: str
    pid: int
    url: str
    upstream: str
    in_flight: int


class Probe(msgspec.Struct, kw_only=True):
    upstream: str
    reachable: bool  # any answer counts, since a gateway may not know the route
    status: int | None
    seconds: float
    error: str | None

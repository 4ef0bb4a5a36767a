"""The page's charts, as SVG without scripts or styles. Series get their colours from the page."""

from datetime import date, timedelta
from typing import Any
from xml.etree import ElementTree

import pygal

from cachefixctl.term.figures import dollars
from cachefixctl.term.figures import tokens as compact
from cachefixctl.term.report import Row
from cachefixctl.transcripts.money import KINDS
from cachefixctl.transcripts.selection import contexts
from cachefixctl.transcripts.threads import Thread

MOST_POINTS = 400
MOST_DAYS = 366
MOST_LABELS = 10


def daily_spend(days: list[Row]) -> str:
    """Quiet days get their empty place. Only the last year is drawn."""
    by_day = {date.fromisoformat(row["date"]): row for row in days}
    last = max(by_day)
    length = min((last - min(by_day)).days + 1, MOST_DAYS)
    calendar = [last - timedelta(back) for back in reversed(range(length))]
    chart = pygal.StackedBar(_config(1000, 250), value_formatter=lambda usd: dollars(usd).removesuffix(".00"))
    chart.x_labels = [day.isoformat() for day in calendar]
    chart.x_labels_major = chart.x_labels[:: -(length // -MOST_LABELS)]
    chart.show_minor_x_labels = False
    for kind, name in KINDS.items():
        amounts = ((day, by_day.get(day, {}).get(f"{kind}_usd")) for day in calendar)
        chart.add(
            name, [usd and _point(usd, f"{day}, {name.lower()}: {dollars(usd)}") for day, usd in amounts]
        )
    return _svg(chart, "Daily spend by kind")


def context_growth(thread: Thread) -> str:
    first = thread.buckets[0].number
    points = list(enumerate(contexts([thread]), first))
    broken = [transition for transition in thread.transitions if transition.cause]
    # Thinning must keep the calls around a break, or the line would miss its marks.
    kept = {points[-1][0]} | {transition.number - back for transition in broken for back in (0, 1)}
    stride = len(points) // MOST_POINTS + 1
    chart = pygal.XY(
        _config(490, 190), value_formatter=compact, x_value_formatter=lambda call: f"{call:,.0f}"
    )
    chart.add(
        "Context",
        [each for each in points if (each[0] - first) % stride == 0 or each[0] in kept],
        show_dots=len(points) == 1,
        fill=True,
    )
    marks = [
        _point(
            (transition.number, transition.context),
            f"Call {transition.number}: {transition.cause}, {compact(transition.missed)} tokens lost",
        )
        for transition in broken
    ]
    chart.add("Breaks", marks, stroke=False, dots_size=4)
    return _svg(chart, "Context by call, with breaks marked")


def break_rates(gaps: list[Row]) -> str:
    """Pauses that never occurred are left out, or they would look like ones that never broke."""
    seen = [row for row in gaps if row["pairs"]]
    chart = pygal.Bar(_config(1000, 210), range=(0, 100), value_formatter=lambda rate: f"{rate:.0f}%")
    chart.x_labels = [row["gap"] for row in seen]
    chart.y_labels = range(0, 101, 25)
    bars = [_point(100 * row["rate"], f"{row['gap']}: {row['breaks']:,} of {row['pairs']:,}") for row in seen]
    chart.add("Breaks", bars)
    return _svg(chart, "Break rate by the pause before a call")


def _config(width: int, height: int) -> Any:
    return pygal.Config(
        width=width,
        height=height,
        margin=8,
        margin_right=24,
        js=[],
        css=[],
        show_legend=False,
        include_x_axis=True,
        max_scale=6,
        min_scale=3,
        truncate_label=-1,
        no_data_text="",
        style=pygal.style.Style(label_font_size=11, major_label_font_size=11),
    )


def _point(value: object, label: str) -> dict[str, object]:
    return {"value": value, "label": label}


def _svg(chart: Any, title: str) -> str:
    """pygal's tooltips need its script, so its labels become the titles that browsers show themselves."""
    root = ElementTree.fromstring(chart.render())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag == "desc" and child.get("class") == "label":
                child.tag = "title"
            elif child.tag in ("defs", "desc", "title") or "tooltip-overlay" in child.get("class", ""):
                parent.remove(child)
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": title}
    return ElementTree.tostring(root, encoding="unicode")

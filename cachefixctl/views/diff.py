"""The report of `diff`."""

import json
from typing import Any

from cachefixctl.term.layout import bold, counted, styled
from cachefixctl.term.text import printable

_VERDICTS = {
    "same": "A and B have the same tools, system prompt and messages.",
    "extends": "B begins with all of A.",
    "shortens": "B is the beginning of A.",
}


def lines(comparison: Any) -> list[str]:
    difference, parameters = comparison["difference"], comparison["parameters"]
    if difference:
        path = printable(difference["a"]["path"])
        headline = f"First difference: {path}, at character {difference['offset']:,}."
    else:
        headline = _VERDICTS[comparison["verdict"]]
    found = [
        bold(headline + (f" Also changed: {printable(', '.join(parameters))}." if parameters else "")),
        "Identical prefix: {identical_bytes:,} bytes, of {a_bytes:,} in A and {b_bytes:,} in B.".format(
            **comparison
        ),
    ]
    for key, colour in (("a", "red"), ("b", "green")):
        found += ["", f"{bold(key.upper())}  {printable(comparison[key])}"]
        if side := difference and difference[key]:
            found += [
                printable(f"   {side['path']} ({side['role']})"),
                f"   {printable(side['before'])}▶{styled(printable(side['after']), colour)}",
            ]
        for name, values in parameters.items():
            found.append(printable(f"   {name} = {json.dumps(values[key == 'b'], ensure_ascii=False)}"))
    return found


def series(comparisons: Any, pairs: int) -> list[str]:
    shown = [line for each in comparisons for line in ("", "─" * 40, *lines(each))]
    changed = sum(map(is_change, comparisons))
    return [bold(f"{changed:,} of {counted(pairs, 'request')} changed what the one before had sent."), *shown]


def is_change(comparison: Any) -> bool:
    return bool(comparison["difference"] or comparison["parameters"])

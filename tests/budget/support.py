import json
import re

from cachefixd.api.prices import Prices
from tests.support.daemon import ctl, write_config

KEY = {"x-api-key": "sk-ant-api03-made-up-for-tests"}


def set_budget(**values):
    write_config("[budget]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items()))


def budgets():
    return json.loads(ctl("budget", "--json").stdout)["budgets"]


def spent(exchanges):
    """What the simulator billed."""
    prices = Prices()
    return sum(prices.cost(each.json["model"], each.usage) for each in exchanges if each.status == 200)


def follow_advice(message):
    """Run the command that a refusal names."""
    ctl(*re.search(r"`cachefixctl (budget grant [^`]+)`", message)[1].split())

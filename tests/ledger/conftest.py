import json

import pytest
from click.testing import CliRunner

from cachefixctl.cli import cli


class Ledger:
    """Runs `cachefixctl ledger`."""

    def run(self, *arguments):
        return CliRunner().invoke(cli, ["ledger", *map(str, arguments)], catch_exceptions=False)

    def text(self, *arguments):
        result = self.run(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def totals(self, *arguments):
        totals = self.json(*arguments)["totals"]
        return {name: totals[name] for name in ("calls", "input", "output", "cache_write", "cache_read")}


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def folder(home):
    return home / ".claude"

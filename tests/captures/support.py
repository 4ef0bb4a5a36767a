import json

from click.testing import CliRunner

from cachefixctl.cli import cli


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def report(*arguments):
    return json.loads(run(*arguments, "--json"))

import re

from cachefixd.base import paths
from tests.docs.pages import ROOT
from tests.ledger.trees import generate
from tests.support.daemon import ctl
from tests.support.rig import Rig


def test_the_page_names_all_that_ordinary_use_leaves_in_the_state_folder():
    with Rig(budget={"daily_usd": 100}) as rig:
        rig.chat().ask("Read a.py")
        rig.settle()
    generate(paths.claude_dir(), 50_000)
    ctl("context")
    ctl("hooks", "install", "guard")

    stored = {
        re.sub("-(wal|shm)$", "", path.name) + "/" * path.is_dir() for path in paths.state_dir().iterdir()
    }
    assert "journal.sqlite3" in stored
    page = (ROOT / "docs/privacy.md").read_text("utf-8")
    assert [name for name in stored if f"`{name}`" not in page] == []

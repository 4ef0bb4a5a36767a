import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, name, tokens


def anchors(page):
    """As GitHub makes them from headings."""
    headings = (
        inline.content for opening, inline in pairwise(tokens(page)) if opening.type == "heading_open"
    )
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    """The file and the anchor of each link that stays within the project."""
    for token in tokens(page):
        url = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if not url.scheme and (url.path or url.fragment):
            yield ((page.parent / url.path).resolve() if url.path else page), url.fragment


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_each_link_leads_to_one_place(page):
    found = set(links(page))
    assert [target for target, _ in found if not target.exists()] == []
    known = {target: anchors(target) for target in {target for target, anchor in found if anchor}}
    assert [(name(to), anchor) for to, anchor in found if anchor and known[to].count(anchor) != 1] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links(readme)}


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent.name == "dev"], ids=name)
def test_the_source_files_that_developer_pages_name_exist(page):
    folders = ("cachefixd", "cachefixctl", "tests", "bench")
    files = [f"/{path.relative_to(ROOT)}" for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {token.content for token in tokens(page) if token.type == "code_inline"}
    named = {each for each in named if re.fullmatch(r"[\w/]+\.py", each) and "drop_memos" not in each}
    assert [each for each in named if not any(file.endswith(f"/{each}") for file in files)] == []

"""Runs every Python example in the manual, page by page, in a folder with a news.txt."""

import re
import shlex

import pytest
from sample_text import write_text
from support import ROOT, run_python

import memguard
from memguard._cli.main import _memguard

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.M)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.native
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path):
    write_text(tmp_path / "news.txt", most_mib=2)
    code = "\n".join(blocks(page, "python"))
    run_python(f"if __name__ == '__main__': exec({code!r})", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("memguard "):
            _, name, *arguments = shlex.split(line, comments=True)
            _memguard.get_command(None, name).make_context(name, arguments)


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in memguard.__all__ if f"`{name}" not in text] == []


def test_the_repositorys_address_is_in_one_place():
    pages = [page for page in PAGES for _ in re.findall(r"git\+(?!URL)", page.read_text("utf-8"))]
    assert pages == [ROOT / "README.md"]

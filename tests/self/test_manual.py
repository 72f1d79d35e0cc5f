# SPDX-License-Identifier: BSD-3-Clause
"""The manual hangs together: its links lead somewhere, and so do the code's references to it."""

import re

import pytest
from harness import SOURCE

USER_PAGES = [SOURCE / "README.md", SOURCE / "CHANGELOG.md", *sorted(SOURCE.glob("docs/*.md"))]
PAGES = [*USER_PAGES, *sorted(SOURCE.glob("docs/dev/*.md"))]
CODE_FOLDERS = ("abi base bench contrib docs engine ep iface m4 md protocol sim tests tools "
                "uct_mlx4").split()

# A name such as `docs/tuning.md` or `tuning.md`, but not a member such as `rank.md` or `md.get()`.
NAMED_PAGE = re.compile(r"(?<![\w.*{}-])((?:[\w-]+/)*[A-Za-z][A-Za-z-]*\.md)(?![\w(]|\.\w)")
# In C and C++, only a comment or a string can name a page.
COMMENT_OR_STRING = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"')


def name_of(page):
    return str(page.relative_to(SOURCE))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """The anchors of a page's headings, as GitHub and GitLab spell them."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", prose(page))}


def links(page):
    """Each link that stays in the source tree, as a file and an anchor, which may be empty."""
    for target in re.findall(r"\]\(([^)]*)\)", prose(page)):
        file, _, anchor = target.partition("#")
        if "://" not in file:
            yield (page.parent / file).resolve() if file else page, anchor


def broken_links(page):
    return [f"{file.name}#{anchor}" for file, anchor in links(page)
            if not file.is_file() or (anchor and anchor not in anchors(file))]


def pages_named_in(file):
    text = file.read_text(errors="replace")
    if file.suffix in (".c", ".cpp", ".h"):
        text = "\n".join(COMMENT_OR_STRING.findall(text))
    return NAMED_PAGE.findall(text)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_broken_link_would_be_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## 1. UCX's `rc`\n[a](#1-ucxs-rc) [b](page.md#gone) [c](gone.md)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md#"]


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(SOURCE / "README.md")} == set()


def test_every_page_that_the_code_names_exists():
    files = [SOURCE / "dev", SOURCE / "Makefile.am", SOURCE / "configure.ac",
             *(file for folder in CODE_FOLDERS for file in (SOURCE / folder).rglob("*")
               if file.is_file() and file.suffix not in (".md", ".pyc", ".o")
               and not file.samefile(__file__))]
    named = {(name_of(file), name) for file in files for name in pages_named_in(file)}
    assert ("uct_mlx4/settings.cpp", "docs/settings.md") in named
    assert [(file, name) for file, name in sorted(named)
            if not any(page.match(name) for page in PAGES)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_speaks_of_the_projects_own_goals(page):
    assert re.findall(r"(?i).*\bgoals?\b.*", page.read_text()) == []

"""The docs' examples run, and their links lead somewhere.

test_recipes.py, here and in tests/ecosystem, runs the examples that need input or other libraries.
"""

import re
from pathlib import Path

import pytest

from ..examples import ECOSYSTEM_PAGE, PAGES, RECIPES_PAGE, ROOT, examples_in, run_example

SELF_CONTAINED = [page for page in PAGES if page not in (ECOSYSTEM_PAGE, RECIPES_PAGE)]


@pytest.mark.parametrize("source", examples_in(SELF_CONTAINED))
def test_an_example_runs(source, tmp_path):
    run_example(source, tmp_path)


def prose_of(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page: Path) -> list[tuple[Path, str]]:
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("CHANGELOG.md")], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page: Path) -> None:
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name}#{anchor}"


def test_the_readme_leads_to_every_page() -> None:
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {target for target, _ in links_of(readme)}

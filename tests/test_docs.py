"""Every `sh` block of the manual runs, as a reader would paste it, with no agent, key or network."""

import re
from pathlib import Path

import pytest

from support.workspace import SIDECAR

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```sh\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# tests/packaging and CI do these for real.
INSTALL_OR_TEST = re.compile(
    r"\s*(uv (tool install|sync|run (pytest|ruff|mypy|lint-imports))|pipx? install|\.ci/run)\b"
)


def as_installed(block):
    lines = [line for line in block.splitlines() if not INSTALL_OR_TEST.match(line)]
    return "\n".join(lines).replace("uv run sidecar", "sidecar")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_commands(page, workspace):
    """The blocks of a page share a home and a repository, in their order."""
    (workspace.bin / "sidecar").symlink_to(SIDECAR)
    for _, block in BLOCK.findall(page.read_text()):
        done = workspace.run("bash", "-eo", "pipefail", "-c", as_installed(block))
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"


def without_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []

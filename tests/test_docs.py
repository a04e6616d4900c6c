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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

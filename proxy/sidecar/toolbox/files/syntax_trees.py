"""Syntax trees, from ast-grep."""

from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.toolbox.files.text import showable

if TYPE_CHECKING:
    from ast_grep_py import SgNode

MAX_PARSED_BYTES = 4 << 20
SUFFIXES = {
    "bash": "sh bash",
    "c": "c h",
    "cpp": "cc cpp cxx hh hpp",
    "csharp": "cs",
    "css": "css",
    "elixir": "ex exs",
    "go": "go",
    "haskell": "hs",
    "html": "html htm",
    "java": "java",
    "javascript": "js jsx mjs cjs",
    "json": "json",
    "kotlin": "kt kts",
    "lua": "lua",
    "php": "php",
    "python": "py pyi",
    "ruby": "rb",
    "rust": "rs",
    "scala": "scala",
    "swift": "swift",
    "tsx": "tsx",
    "typescript": "ts mts cts",
    "yaml": "yml yaml",
}
LANGUAGES = {suffix: language for language, suffixes in SUFFIXES.items() for suffix in suffixes.split()}


def language_of(path: Path) -> str | None:
    return LANGUAGES.get(path.suffix[1:].lower())


def parse(source: str, language: str) -> "SgNode":
    from ast_grep_py import SgRoot

    return SgRoot(showable(source), language).root()


def lines_of(node: "SgNode") -> range:
    """Line numbers. A node that ends with its newline does not reach into the next line."""
    start, end = node.range().start, node.range().end
    return range(start.line + 1, max(start.line + 1, end.line + (end.column > 0)) + 1)


def has_errors(root: "SgNode") -> bool:
    return root.find(kind="ERROR") is not None

"""Finding ast-grep patterns in the files of some scopes."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.display import counted
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.files import scopes, syntax_trees, text
from sidecar.toolbox.files.rows import Selector
from sidecar.toolbox.workspace import Workspace

if TYPE_CHECKING:
    from ast_grep_py import SgNode

METAVARIABLE = re.compile(r"\$(\$\$)?([A-Z_][A-Z0-9_]*)")
_NAMES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Hit:
    path: Path
    data: bytes
    content: text.Text
    nodes: list[list["SgNode"]]  # for each pattern


@dataclass(slots=True)
class Survey:
    workspace: Workspace
    patterns: Sequence[str]
    language: str = ""
    _unparsed: list[str] = field(default_factory=list)
    _refusals: dict[str, str] = field(default_factory=dict)  # by language: why a pattern is not valid in it
    _searched: set[str] = field(default_factory=set)  # languages
    _has_matched: bool = False

    def hits(self, places: list[scopes.Scope]) -> Iterator[Hit]:
        deadline = time.monotonic() + scopes.MAX_SECONDS
        for (path, language), limits in sorted(self._files(places).items()):
            if time.monotonic() > deadline:
                raise ToolError(f"stopped after {scopes.MAX_SECONDS} s; name fewer files")
            if language not in self._refusals and (hit := self._search(path, language, limits)):
                yield hit
        if self._refusals and not self._searched:
            raise ToolError("\n".join(self.remarks()))

    def remarks(self) -> list[str]:
        """What makes "no match" mean less than it seems to."""
        remarks = [f"the pattern does not parse as {name}: {why}" for name, why in self._refusals.items()]
        for language in () if self._has_matched else sorted(self._searched):
            samples = (re.sub(r"\$+[A-Z0-9_]*", "x", pattern) for pattern in self.patterns)
            if any(syntax_trees.has_errors(syntax_trees.parse(sample, language)) for sample in samples):
                remarks.append(f"the pattern may not parse as {language}; it must be one whole node")
        if self._unparsed:
            names = ", ".join(self._unparsed[:_NAMES_SHOWN])
            remarks.append(
                f"parse errors in {counted(len(self._unparsed), 'file')}, which may hide matches: {names}"
            )
        return remarks if remarks or self._searched else ["no file in a known language was found"]

    def _files(self, places: list[scopes.Scope]) -> dict[tuple[Path, str], list[Selector]]:
        """Each file with its language, and the lines on which a match may start."""
        wanted = syntax_trees.LANGUAGES.get(self.language.lower(), self.language.lower())
        if wanted and wanted not in syntax_trees.SUFFIXES:
            raise ToolError(f"lang must be one of: {', '.join(syntax_trees.SUFFIXES)}")
        files: dict[tuple[Path, str], list[Selector]] = {}
        for scope in places:
            for name in scopes.files(self.workspace, scope):
                path = Path(name)
                language = (path == scope.root and wanted) or syntax_trees.language_of(path)
                if language and wanted in ("", language) and self.workspace.may_read(name):
                    files.setdefault((path, language), []).append(scope.lines or Selector())
        return files

    def _search(self, path: Path, language: str, limits: list[Selector]) -> Hit | None:
        try:
            data = text.read_bytes(path, syntax_trees.MAX_PARSED_BYTES)
            content = text.decode(data, path.name)
        except (ToolError, OSError):
            self._unparsed.append(f"{self.workspace.shown(path)} (not text, or over 4 MB)")
            return None
        root = syntax_trees.parse(content.source, language)
        try:
            nodes = [root.find_all(pattern=pattern) for pattern in self.patterns]
        except RuntimeError as error:
            self._refusals[language] = (re.findall(r"(?m)^ {4}\d: (.+)", str(error)) or [str(error)])[-1]
            return None
        nodes = [[node for node in found if _starts_within(node, limits)] for found in nodes]
        self._searched.add(language)
        self._has_matched |= any(nodes)
        if syntax_trees.has_errors(root):
            self._unparsed.append(self.workspace.shown(path))
        return Hit(path, data, content, nodes) if any(nodes) else None


def _starts_within(node: "SgNode", limits: list[Selector]) -> bool:
    return any(node.range().start.line + 1 in lines for lines in limits)

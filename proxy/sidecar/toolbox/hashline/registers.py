"""Where cut lines wait to be pasted."""

from sidecar.errors import StateError
from sidecar.ledger import kept
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.hashline.patch import ANONYMOUS
from sidecar.toolbox.workspace import Workspace

MAX_NAMED = 64
_SCOPE = "toolbox.registers"
# Lines that hold a secret are not written to the ledger, so they last only as long as this process.
_in_memory: dict[tuple[str, str], list[str]] = {}


class Registers:
    """Those of one patch. The named ones outlive it once `save` is called."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._cut: dict[str, list[str]] = {}

    def __setitem__(self, name: str, lines: list[str]) -> None:
        self._cut[name] = lines

    def __getitem__(self, name: str) -> list[str]:
        if name in self._cut:
            return self._cut[name]
        if name == ANONYMOUS:
            raise ToolError("the register is empty: nothing was cut in this patch (did you leave out a `:`?)")
        lines = _in_memory.get((self._workspace.session, name)) or self._saved().get(name)
        if lines is None:
            raise ToolError(f"the register @{name} is empty")
        return lines

    def save(self) -> list[str]:
        """The files are written by now, so a register that cannot be stored gives only a warning."""
        warnings = []
        for name, lines in self._cut.items():
            if name != ANONYMOUS and (problem := self._store(name, lines)):
                _in_memory[self._workspace.session, name] = lines
                warnings.append(f"@{name} lasts only as long as this process: {problem}")
        return warnings

    def _store(self, name: str, lines: list[str]) -> str | None:
        _in_memory.pop((self._workspace.session, name), None)
        is_secret = self._workspace.redact(text := "\n".join(lines)) != text
        try:
            others = [item for item in self._saved().items() if item[0] != name][1 - MAX_NAMED :]
            saved = dict(others if is_secret else [*others, (name, lines)])
            kept.put(self._workspace.ledger, _SCOPE, self._workspace.session, saved)
        except StateError as error:
            return str(error)
        return "it holds a secret" if is_secret else None

    def _saved(self) -> dict[str, list[str]]:
        return kept.get(self._workspace.ledger, _SCOPE, self._workspace.session) or {}

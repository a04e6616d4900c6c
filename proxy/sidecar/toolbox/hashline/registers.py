"""Where cut lines wait to be pasted."""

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
        lines: list[str] | None = self._saved().get(name) or _in_memory.get((self._workspace.session, name))
        if lines is None:
            raise ToolError(f"the register @{name} is empty")
        return lines

    def save(self) -> list[str]:
        """Returns a warning for each register that is not on disk."""
        named = {name: lines for name, lines in self._cut.items() if name != ANONYMOUS}
        if not named:
            return []
        saved = {name: lines for name, lines in self._saved().items() if name not in named}
        warnings = []
        for name, lines in named.items():
            if self._workspace.redact(text := "\n".join(lines)) == text:
                saved[name] = lines
            else:
                _in_memory[self._workspace.session, name] = lines
                warnings.append(f"@{name} holds a secret, so it lasts only as long as this process")
        kept.put(
            self._workspace.ledger, _SCOPE, self._workspace.session, dict(list(saved.items())[-MAX_NAMED:])
        )
        return warnings

    def _saved(self) -> dict[str, list[str]]:
        return kept.get(self._workspace.ledger, _SCOPE, self._workspace.session) or {}

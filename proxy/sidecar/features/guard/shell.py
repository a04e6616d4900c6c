"""What a shell remembers between commands."""

import os.path
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from sidecar.features.guard import marks
from sidecar.features.guard.places import absolute
from sidecar.syntax import split

ALIAS = "alias "  # starts the name of the variable that holds one

_POSITIONAL = tuple("@*123456789")


@dataclass(frozen=True, slots=True)
class Shell:
    folder: str
    variables: Mapping[str, str]  # those set in this line
    pushed: tuple[str, ...] = ()
    stuck_in: str | None = None  # where it still is, if its last `cd` failed and nothing checked that
    exits_on_error: bool = False

    def setting(self, variables: Mapping[str, str]) -> Self:
        return replace(self, variables={**self.variables, **variables}) if variables else self

    def called_with(self, arguments: list[str]) -> Self:
        values = [marks.BREAK.join(arguments)] * 2 + arguments + [""] * 9
        return self.setting(dict(zip(_POSITIONAL, values, strict=False)))

    def returning_to(self, caller: "Shell") -> Self:
        own = {name: value for name, value in self.variables.items() if name not in _POSITIONAL}
        given = {name: caller.variables[name] for name in _POSITIONAL if name in caller.variables}
        return replace(self, variables=own | given)

    def entering(self, target: str) -> Self:
        folder = absolute(target, self.folder)
        folder = marks.NOWHERE if marks.is_unknown(folder) else os.path.normpath(folder)
        return replace(self.setting({"OLDPWD": self.folder}), folder=folder, stuck_in=None)

    def after(self, name: str, arguments: list[str], home: str) -> Self:
        """The shell after one of its own commands, such as `cd`."""
        operands = split(arguments).operands if name in ("cd", "pushd", "unset", "set") else []
        match name, operands:
            case "cd", ["-"]:
                return self.entering(self.variables.get("OLDPWD", marks.UNKNOWN))
            case "cd", _:
                return self.entering(operands[0] if operands else home)
            case "pushd", _:
                target = operands[0] if operands else marks.UNKNOWN
                return replace(self.entering(target), pushed=(*self.pushed[-8:], self.folder))
            case "popd", _:
                target = self.pushed[-1] if self.pushed else marks.UNKNOWN
                return replace(self.entering(target), pushed=self.pushed[:-1])
            case "unset", _:
                return self.setting(dict.fromkeys(operands, ""))
            case "set", _ if "--" in arguments:
                return self.called_with(operands)
            case "set", _ if split(arguments).has("-e") or "errexit" in operands:
                return replace(self, exits_on_error=True)
            case "alias", _:
                definitions = (text.partition("=") for text in arguments)
                return self.setting({ALIAS + alias: text for alias, _, text in definitions if text})
            case "shift", _:
                return self.called_with(self.variables.get("@", marks.UNKNOWN).split(marks.BREAK)[1:])
        return self


def merged(shells: list[Shell]) -> Shell:
    """One shell that knows only what they all agree on."""
    first = shells[0]
    names = {name for shell in shells for name in shell.variables}
    values = {name: {shell.variables.get(name, marks.UNKNOWN) for shell in shells} for name in names}
    agreed = {
        name: found.pop() if len(found) == 1 else marks.derived(*found) for name, found in values.items()
    }
    return Shell(
        first.folder if all(shell.folder == first.folder for shell in shells) else marks.NOWHERE, agreed
    )

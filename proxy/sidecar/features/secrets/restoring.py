"""Which calls get real values for their placeholders, and where those values come from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from sidecar import actions, jsonio, syntax
from sidecar.conversation import Call
from sidecar.features.secrets import commands, scripts, values
from sidecar.features.secrets.commands import Escape, Withheld
from sidecar.features.secrets.placeholders import MARK, PATTERN
from sidecar.features.secrets.rules import rules
from sidecar.features.secrets.sources import Sources, text_of
from sidecar.features.secrets.vault import Secret, Vault

MAX_TARGET_BYTES = 8 << 20
MAX_TARGETS = 50
_REMARKS = ("i", "description", "instruction", "justification")  # shown to people, never run or written
# A placeholder, or one that the model has cut short, which must not take the place of a real value either.
_ATTEMPT = re.compile(r"\[SECRET:[\w.-]{1,64}(?::[\w.…*-]{0,64}\]?|\])")
_ESCAPED_FOR_A_PATTERN = re.compile(r"\\{1,2}\[(SECRET:[\w.-]{1,64}:[\w-]{1,64})\\{1,2}\]")


def holds_placeholder(call: Call) -> bool:
    return MARK.encode() in jsonio.dumps(call.args)


@dataclass
class Restoration:
    """Of one call."""

    call: Call
    vault: Vault
    scan: Callable[[str], str]  # makes the secrets of a text known to the vault
    sources: Sources
    folder: Path | None
    history: Callable[[], Iterable[str]] = tuple  # all that the agent sent, not redacted
    outputs: Callable[[], Iterable[str]] = tuple  # of those, what tools gave

    def restored(self) -> Call:
        """Raises Withheld."""
        call = self.call
        if actions.kind_of(call.name) not in ("write", "edit"):
            call = _changed(call, lambda text: _ESCAPED_FOR_A_PATTERN.sub(r"[\1]", text))
        real = {text: value for text in _placeholders(call) if (value := self._value_of(text)) is not None}
        if not real:
            return self.call

        def spell(placeholder: str, escape: Escape) -> str:
            if placeholder not in real:
                return placeholder
            spelling = escape(real[placeholder])
            if values.is_distinctive(jsonio.utf8(spelling)):  # logs and the audit trail must hide it too
                self.vault.learn([Secret(jsonio.utf8(spelling), placeholder.split(":")[1])])
            return spelling

        try:
            call = _with_values(call, spell)
            if any(text in real for text in _placeholders(call)):
                raise Withheld("that argument cannot take a secret")
        except (Withheld, syntax.Unreadable) as error:
            raise Withheld(self._advice(error, next(iter(real)))) from None
        return call

    def _value_of(self, text: str) -> str | None:
        """None for text that only looks like a placeholder, or that the file holds as it stands."""
        tag = whole[1] if (whole := PATTERN.fullmatch(text)) else ""
        is_ours = self.vault.tags.is_ours(tag)
        if is_ours:
            while tag not in self.vault.hidden and (unread := next(self._unread, None)) is not None:
                self.scan(unread)
        value = self.vault.hidden[tag][0].decode(errors="surrogatepass") if tag in self.vault.hidden else None
        if text in self._in_targets and not (value and any(value in target for target in self._targets)):
            return None
        if value is not None or (not is_ours and text in self._in_outputs):
            return value
        raise Withheld(
            f"{text} stands for no secret that is known here, so nothing was run or written. Read the "
            "file that holds the value again and copy its placeholder exactly, or leave that line alone. "
            "To write about placeholders, spell them [SECRET:<kind>:<tag>]."
        )

    @cached_property
    def _unread(self) -> Iterator[str]:
        """After a restart, the value is still wherever the model came across it."""
        return chain(self._targets, self.history(), self.sources.texts())

    @cached_property
    def _in_targets(self) -> set[str]:
        return _placeholders_in(self._targets)

    @cached_property
    def _in_outputs(self) -> set[str]:
        return _placeholders_in(self.outputs())

    @cached_property
    def _targets(self) -> list[str]:
        """The texts of the files that the call names."""
        action = actions.action_of(self.call)
        names = [*action.writes, *action.reads]
        for command in action.commands:
            names += (str(Path(command.folder or "", name)) for name in _names_in(command.text))
        home = self.sources.home
        paths = (home / name[2:] if name[:2] == "~/" else (self.folder or home) / name for name in names)
        return [text_of(path, MAX_TARGET_BYTES) for path in list(dict.fromkeys(paths))[-MAX_TARGETS:]]

    def _advice(self, cause: Exception, placeholder: str) -> str:
        variable = self.vault.hidden[placeholder.split(":")[2][:-1]][1].variable
        instead = (
            f"Use the variable ${variable} instead (to load a .env file: set -a; . ./.env)."
            if variable
            else "Have the program read it from the file or variable that holds it."
        )
        return (
            f"{placeholder} stands for a secret, and was not put back: {cause}. Secrets are put back only by "
            f"file writes and edits, and in commands made wholly of {', '.join(rules().local_programs)}. "
            + instead
        )


def _with_values(call: Call, spell: commands.Spell) -> Call:
    action = actions.action_of(call)
    if any(PATTERN.search(path) or "://" in path for path in action.writes):
        raise Withheld("it is in a file's name, or the file is not local")
    if action.kind in ("write", "edit"):
        return _changed(call, lambda text: PATTERN.sub(lambda match: spell(match[0], str), text))
    if action.kind == "script" and actions.bare_name(call.name) == "exec":
        return _changed(call, lambda code: scripts.restored(code, spell) if PATTERN.search(code) else code)
    if action.kind != "shell":
        raise Withheld(f"{call.name} does not write a local file")
    for index, command in enumerate(action.commands):
        if PATTERN.search(command.text):
            call = actions.with_command(call, commands.restored(command.text, spell), index)
    return call


def _changed(call: Call, change: Callable[[str], str]) -> Call:
    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        return change(value) if isinstance(value, str) else value

    return replace(
        call, args={key: item if key in _REMARKS else walk(item) for key, item in call.args.items()}
    )


def _placeholders(call: Call) -> Iterable[str]:
    used = jsonio.dumps([item for key, item in call.args.items() if key not in _REMARKS])
    return dict.fromkeys(_ATTEMPT.findall(used.decode()))


def _placeholders_in(texts: Iterable[str]) -> set[str]:
    return {each for text in texts for each in _ATTEMPT.findall(text)}


def _names_in(line: str) -> list[str]:
    try:
        found = syntax.commands_through_shells(line)
    except syntax.Unreadable:
        return []
    words = (word for each in found for word in (*each.words[1:], *(to.target for to in each.redirects)))
    return [word.text for word in words if len(word.text) < 256]

"""Putting secrets back into the JavaScript through which Codex runs commands and applies patches."""

import re

from sidecar import syntax
from sidecar.features.secrets import commands
from sidecar.features.secrets.commands import Spell, Withheld
from sidecar.features.secrets.placeholders import PATTERN
from sidecar.syntax import scripts

MAX_PLACEHOLDERS = 200  # in commands, each of which is parsed once for each
_OTHER_TOOL = re.compile(r"\btools\b(?!\.(?:exec_command|apply_patch)\b)[.\[]")


def restored(code: str, spell: Spell) -> str:
    """The result is read again, and must hand on exactly the restored commands and patches."""
    script = scripts.read(code)
    lines = [line for line, _ in script.commands if PATTERN.search(line)]
    in_patches = [spell(match[0], str) for patch in script.patches for match in PATTERN.finditer(patch)]
    in_lines = [value for line in lines for value in _quoted_values(line, spell)]
    if _OTHER_TOOL.search(code) or not script.is_complete:
        raise Withheld("the script does more than run commands and patches that are spelt out")
    wanted = (
        [
            (commands.restored(line, spell) if line in lines else line, folder)
            for line, folder in script.commands
        ],
        [PATTERN.sub(lambda match: spell(match[0], str), patch) for patch in script.patches],
    )
    between = PATTERN.split(code)[::2]
    for values in (in_patches + in_lines, in_lines + in_patches):
        for escape in (
            (_in_string, str) if len(values) == len(between) - 1 else ()
        ):  # String.raw takes no escapes
            draft = "".join(text + escape(value) for text, value in zip(between, [*values, ""], strict=True))
            again = scripts.read(draft)
            if (again.commands, again.patches) == wanted:
                return draft
    raise Withheld("in a script, a secret can only be in the text of one command or patch")


def _quoted_values(line: str, spell: Spell) -> list[str]:
    values = commands.values_for(line, spell)
    if len(values) > MAX_PLACEHOLDERS:
        raise Withheld(f"the command holds more than {MAX_PLACEHOLDERS} placeholders")
    return [
        syntax.place(line, [(start, end, value)])[start : end - len(line) or None]
        for start, end, value in values
    ]


def _in_string(value: str) -> str:
    """Right between any of JavaScript's quotes."""
    return re.sub(r"""[\\'"`$\x00-\x1f]""", lambda match: f"\\u{ord(match[0]):04x}", value)

"""What a shell line would run. Nothing here runs anything.

line → words.py → grammar.py (brush) → tree.py → line.py (a flat list of commands)
"""

from sidecar.syntax.arguments import Arguments, inline_script, split, unwrap
from sidecar.syntax.line import Command, commands, commands_through_shells, parse, place
from sidecar.syntax.reading import only_reads
from sidecar.syntax.tree import Redirect, Unreadable, Word

__all__ = [
    "Arguments",
    "Command",
    "Redirect",
    "Unreadable",
    "Word",
    "commands",
    "commands_through_shells",
    "inline_script",
    "only_reads",
    "parse",
    "place",
    "split",
    "unwrap",
]

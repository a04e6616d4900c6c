"""Making text fit to show: to a person on a terminal, or to a model."""

import re

# Controls, the marks that reorder or hide text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]{0,32}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\(B)")


def printable(text: str, *, keep: str = "") -> str:
    """Control characters are shown as escapes instead of being obeyed, apart from those in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)


def both_ends(text: str, limit: int | None) -> str:
    """Keeps the start and, at greater length, the end."""
    if limit is None or len(text) <= limit:
        return text
    return f"{text[: limit // 3]}\n[…]\n{text[limit // 3 - limit :]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`{3,}", text))])
    return f"{fence}{language}\n{text}\n{fence}"

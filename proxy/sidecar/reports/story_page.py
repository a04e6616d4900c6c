"""A conversation's story as one web page. It has no script and loads nothing; what was said stays text."""

import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sidecar.display import counted, printable, without_terminal_codes
from sidecar.prompts import without_private
from sidecar.redaction import PATTERN
from sidecar.reports.story import Block, Telling, aligned, cleaned

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LINES_OPEN = 8  # a longer text is folded
_HOME = re.compile(re.escape(str(Path.home()).rstrip("/") or "~") + r"(?![\w.-])")


def page_of(telling: Telling, redact: Callable[[str], str]) -> str:
    def clean(text: str) -> str:
        plain = without_terminal_codes(redact(text)) if "\x1b" in text else text
        return _HOME.sub("~", without_private(redact(plain)))

    title = _text(clean(telling.conversation.title), marks=False)
    facts = "".join(f"<dt>{name}</dt><dd>{_text(clean(text))}</dd>" for name, text in telling.facts())
    blocks = "\n".join(_block(cleaned(block, clean)) for block in telling.blocks())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{Path(__file__).with_suffix(".css").read_text()}</style>
<header><h1>{title}</h1><dl>{facts}</dl></header>
<main>
{blocks}
</main>
<footer>Written by <code>sidecar show</code>. Secrets that it recognised are hidden.
Dollars are at list prices, and savings are estimates.</footer>
</html>
"""


def _block(block: Block) -> str:
    classes = f'class="{block.kind} {block.tone}"'
    remark = f' <span class="remark">{_text(block.remark)}</span>' * bool(block.remark)
    head = f'<span class="label">{_text(block.label)}</span>{remark}'
    if block.kind == "event":
        return f"<p {classes}>{head} {_text(block.text)}</p>"
    if not (block.text or block.original):
        return f"<p {classes}>{head}</p>"
    if block.kind in ("prompt", "reply"):
        return f"<section {classes}>{head}<div>{_text(block.text.strip())}</div></section>"
    is_short = block.text.count("\n") < _LINES_OPEN and len(block.text) < 100 * _LINES_OPEN
    is_open = block.original is not None or (is_short and block.kind != "context")
    if block.original is None:
        body = f"<pre>{_text(block.text.strip('\n'))}</pre>"
    else:
        rows = "".join(_rows(block.original.rstrip(), block.text.rstrip()))
        body = f"<table><tr><th>Original</th><th>What the model got</th></tr>{rows}</table>"
    return f"<details {classes}{' open' * is_open}><summary>{head}</summary>{body}</details>"


def _rows(original: str, sent: str) -> Iterator[str]:
    for old, new in aligned(original, sent):
        left, right = ("same", "same") if old == new else ("cut" * bool(old), "new" * bool(new))
        yield f'<tr><td class="{left}">{_folded(old)}</td><td class="{right}">{_folded(new)}</td></tr>'


def _folded(lines: list[str]) -> str:
    shown = lines if len(lines) <= _LINES_OPEN else lines[: _LINES_OPEN // 2]
    first, rest = (f"<pre>\n{_text('\n'.join(part))}</pre>" for part in (shown, lines[len(shown) :]))
    more = counted(len(lines) - len(shown), "more line")
    return first + f"<details><summary>{more}</summary>{rest}</details>" * (shown is not lines)


def _text(text: str, *, marks: bool = True) -> str:
    escaped = html.escape(printable(text.replace("\r\n", "\n"), keep="\n\t"))
    return PATTERN.sub(r"<mark>\g<0></mark>", escaped) if marks else escaped

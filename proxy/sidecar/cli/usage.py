"""sidecar usage: quota windows, rate limits and context fill, as the providers last reported them."""

import argparse
import json
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

from sidecar.display import printable
from sidecar.jsonio import Json
from sidecar.ledger import usage
from sidecar.ledger.store import Ledger
from sidecar.ledger.usage import Window
from sidecar.reports import activity, words
from sidecar.reports.activity import Conversation

if TYPE_CHECKING:
    from rich.text import Text

CONVERSATIONS_SHOWN = 5
BAR_WIDTH = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="for programs")


def run(arguments: argparse.Namespace) -> int:
    ledger = Ledger.default()
    quotas, conversations = usage.quotas(ledger), activity.conversations(ledger, CONVERSATIONS_SHOWN)
    if arguments.json:
        windows = {host: list(map(asdict, each)) for host, each in quotas.items()}
        print(json.dumps({"quotas": windows, "conversations": list(map(_as_json, conversations))}, indent=2))
    elif not conversations:
        print("No requests yet. Start an agent with `sidecar run -- AGENT`.")
    else:
        _show(quotas, conversations)
    return 0


def _as_json(conversation: Conversation) -> Json:
    return {
        "id": conversation.id,
        "title": conversation.title,
        "model": conversation.latest.model,
        "at": conversation.latest.at,
        "context_tokens": conversation.latest.usage.prompt,
        "context_window": conversation.context_window,
        "context_fill": conversation.context_fill,
    }


def _show(quotas: dict[str, list[Window]], conversations: list[Conversation]) -> None:
    from rich.console import Console

    console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
    for host, windows in quotas.items():
        age = words.duration(time.time() - max(window.seen_at for window in windows))
        console.print(f"{printable(host)}, {age} ago", style="bold")
        for window in windows:
            console.print(_gauge(window.name, window.used, words.window_note(window)))
        console.print()
    if not quotas:
        console.print("No provider has sent quota or rate-limit headers.\n")
    console.print("Context", style="bold")
    for each in conversations:
        size = words.count(each.context_window) if each.context_window else "an unknown size"
        note = f"{words.count(each.latest.usage.prompt)} of {size}, {each.latest.model}"
        console.print(_gauge(each.title, each.context_fill, note))


def _gauge(name: str, share: float | None, note: str) -> "Text":
    from rich.text import Text

    label = Text(printable(name))
    label.truncate(28, overflow="ellipsis", pad=True)
    full, empty = words.bar(share or 0, BAR_WIDTH)
    colour = ("green", "yellow", "red")[words.alarm(share or 0)]
    return Text.assemble(
        "  ", label, " ", (full, colour), (empty, "dim"), f" {words.percent(share):>4}  {printable(note)}"
    )

"""In a real terminal."""

import os
import re
import time

import pexpect
import pyte
import pytest

from sidecar.conversation import Usage
from sidecar.ledger import audit
from sidecar.ledger.store import Ledger
from support import ledgers
from support.workspace import SIDECAR


class Terminal:
    def __init__(self, rows, columns, env):
        self.screen, self.raw = pyte.Screen(columns, rows), ""
        self._stream = pyte.Stream(self.screen)
        self.child = pexpect.spawn(SIDECAR, ["top"], env=env, dimensions=(rows, columns), encoding="utf-8")

    def wait_for(self, *texts):
        while not all(text in "\n".join(self.screen.display) for text in texts):
            chunk = self.child.read_nonblocking(65536, timeout=60)
            self.raw += chunk
            self._stream.feed(chunk)


@pytest.fixture
def top(tmp_path):
    opened = []

    def top(rows=40, columns=140, **env):
        base = {name: value for name, value in os.environ.items() if name.startswith("XDG_")}
        opened.append(
            Terminal(rows, columns, base | {"HOME": str(tmp_path), "TERM": "xterm-256color", **env})
        )
        return opened[-1]

    yield top
    for terminal in opened:
        terminal.child.send("q")
        terminal.child.expect(pexpect.EOF, timeout=60)
        assert terminal.child.wait() == 0


def test_it_shows_everything_and_follows_the_ledger(top):
    ledger = Ledger.default()
    id = ledgers.fill(ledger, days=2, requests=6)
    terminal = top()
    terminal.wait_for(
        "Fix the flaky", "74%", "Run the whole suite", "git reset --hard", "passed", "guard", "By day"
    )
    audit.add(ledger, id, "asking", {"action": "git push [bold]\x1b[2J"})
    terminal.wait_for("Waiting for your answer: git push [bold]\\x1b[2J")
    terminal.child.send("\x1b[Bpt")
    terminal.wait_for("Requests to claude-opus-5-6", "By request")


def test_an_empty_small_screen_without_colour(top):
    terminal = top(24, 80, NO_COLOR="1", SIDECAR_THEME="light")
    terminal.wait_for("no requests yet")
    work = ("A [red]new one", "pi", "shop", "localhost", "home-made")
    ledgers.add_request(Ledger.default(), time.time(), work, Usage(input=5), Usage())
    terminal.wait_for("A [red]new one", "unknown")
    cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
    for colour in {cell.fg for cell in cells} | {cell.bg for cell in cells}:
        assert re.fullmatch(r"default|black|white|(..)\1\1", colour)

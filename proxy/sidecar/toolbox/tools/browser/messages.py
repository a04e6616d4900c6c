"""What passes between the tool and the browser's host."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sidecar.toolbox.base import Arguments
from sidecar.toolbox.fence import Fence

_Pixels = Annotated[int, Meta(ge=100, le=8_000)]


class Viewport(Arguments):
    width: _Pixels = 1365
    height: _Pixels = 768


class Args(Arguments):
    """Drive a headless browser, whose named tabs persist. `open` loads `url` and shows the page's outline.
    `run` runs `code`, the body of an async JavaScript function outside the page, with display(value),
    assert(ok, message), wait(ms), cdp.send/on and `tab`: goto(url), text(sel?), ariaSnapshot(), click(sel),
    fill(sel, text), type(sel, text), press(key), select(sel, value), scroll(x, y), scrollIntoView(sel),
    waitFor(sel), waitForUrl(part), waitForNavigation(), evaluate(fn, ...args), screenshot({fullPage}).
    Await each. A selector is CSS, text/…, xpath/… or an outline's ref such as e5."""

    action: Literal["open", "run", "close"]
    name: str = "main"
    url: str = ""
    code: str = ""
    viewport: Viewport | None = None
    wait_until: Literal["load", "domcontentloaded", "networkidle0", "networkidle2"] = "load"
    timeout: Annotated[float, Meta(gt=0, le=300, description="seconds")] = 30
    dialogs: Literal["accept", "dismiss"] | None = None
    all: Annotated[bool, Meta(description="close every tab")] = False
    kill: Annotated[bool, Meta(description="the same as all")] = False


class Request(msgspec.Struct):
    args: Args
    fence: Fence
    program: str


class Reply(msgspec.Struct):
    text: str
    is_error: bool = False
    screenshot: str | None = None

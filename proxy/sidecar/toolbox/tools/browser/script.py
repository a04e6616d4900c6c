"""Running a model's JavaScript. It runs in a blank, offline page, so it can reach nothing but its tab."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, CDPSession, Error, Page

from sidecar.jsonio import Json
from sidecar.toolbox.base import MAX_OUTPUT_CHARS, ToolError
from sidecar.toolbox.tools.browser.messages import Reply
from sidecar.toolbox.tools.browser.tab import Tab, short_error

_RUNNER = Path(__file__).with_name("runner.js")
# The rest of the protocol can read and write files, or leave the tab.
_OPEN_COMMANDS = re.compile(
    r"(Accessibility|Animation|CSS|Emulation|Log|Overlay|Performance|Profiler|Runtime)\.\w+"
    r"|(DOM|Network|Page)\.(enable|disable|get\w+|query\w+|describeNode|reload|emulate\w+|clear\w+|setCookies?)"
    r"|Input\.(insertText|dispatch(Key|Mouse|Touch)Event)|Browser\.getVersion"
)


class _Bridge:
    def __init__(self, tab: Tab, runner: Page, session: CDPSession) -> None:
        self.displayed: list[str] = []
        self._room = 2 * MAX_OUTPUT_CHARS
        self._runner = runner
        self._session = session
        self._methods: dict[str, Callable[..., Awaitable[Any]]] = {
            **tab.methods(),
            "cdp.send": self._send,
            "cdp.on": self._listen,
            "display": self._display,
        }

    async def call(self, name: str, arguments: list[Any]) -> Json:
        try:
            return {"value": await self._methods[name](*arguments)}
        except TypeError:
            return {"error": f"{name}: wrong arguments"}
        except (Error, ToolError) as error:
            return {"error": short_error(error)}

    async def _display(self, text: str) -> None:
        if self._room > 0:
            self.displayed.append(text)
        self._room -= len(text) + 1

    async def _send(self, command: str, parameters: Json | None = None) -> Json:
        if not _OPEN_COMMANDS.fullmatch(command):
            raise ToolError(f"{command} is not among the CDP commands that a script may send")
        return await self._session.send(command, parameters)

    async def _listen(self, event: str) -> None:
        async def forward(details: Json) -> None:
            with contextlib.suppress(Error):  # the script may have ended
                await self._runner.evaluate("([event, details]) => emit(event, details)", [event, details])

        self._session.on(event, forward)


async def run(browser: Browser, tab: Tab, code: str, seconds: float) -> Reply:
    if not code.strip():
        raise ToolError("run needs `code`")
    async with await browser.new_context(offline=True) as context:
        runner = await context.new_page()
        session = await tab.page.context.new_cdp_session(tab.page)
        bridge = _Bridge(tab, runner, session)
        await runner.expose_function("bridge", bridge.call)
        try:
            running = runner.evaluate(_RUNNER.read_text(), [code, list(tab.methods())])
            failure = await asyncio.wait_for(running, seconds)
        except TimeoutError:
            failure = f"the script was stopped after {seconds:g} s"
        with contextlib.suppress(Error, TimeoutError):
            await asyncio.wait_for(session.detach(), 1)
    lines = [*bridge.displayed, *tab.take_events(), *filter(None, [failure])]
    screenshot = str(tab.last_screenshot) if tab.last_screenshot else None
    if screenshot and not any(screenshot in line for line in lines):
        lines.append(f"screenshot: {screenshot}")
    return Reply("\n".join(lines) or "Done.", bool(failure), screenshot)

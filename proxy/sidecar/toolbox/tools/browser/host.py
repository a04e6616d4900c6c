"""The process that holds the browser. It ends with its last tab, with its owner, or when left idle.

Playwright needs asyncio, which is one more reason for it to run apart from the proxy.
"""

import asyncio
import contextlib
import os
import socket
import sys
import time

import msgspec
from playwright.async_api import Browser, Error, async_playwright

from sidecar.display import counted
from sidecar.errors import SidecarError
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.tools.browser import engines, script
from sidecar.toolbox.tools.browser.messages import Reply, Request
from sidecar.toolbox.tools.browser.tab import Tab, short_error

IDLE_SECONDS = 900
MAX_TABS = 16
_REQUESTS = msgspec.json.Decoder(Request, dec_hook=lambda kind, value: kind(value))  # for paths


class Host:
    def __init__(self, resources: contextlib.AsyncExitStack) -> None:
        self._resources = resources
        self._browser: Browser | None = None
        self._tabs: dict[str, Tab] = {}
        self._turn = asyncio.Lock()
        self._used = time.monotonic()
        self._server: asyncio.Server

    async def serve(self, listener: socket.socket, owner: int) -> None:
        self._server = await asyncio.start_unix_server(self._answer, sock=listener)
        while self._server.is_serving() or self._turn.locked():
            await asyncio.sleep(0.5)
            if (owner and os.getppid() != owner) or time.monotonic() - self._used > IDLE_SECONDS:
                return

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with self._turn:
            with contextlib.closing(writer):
                self._used = time.monotonic()
                try:
                    reply = await self._act(_REQUESTS.decode(await reader.read()))
                except (Error, SidecarError) as error:
                    reply = Reply(short_error(error), is_error=True)
                except TimeoutError:
                    reply = Reply("the page does not respond; close the tab", is_error=True)
                if not (self._tabs and self._browser and self._browser.is_connected()):
                    self._server.close()  # before the reply, so that the next call starts a new host
                writer.write(msgspec.json.encode(reply))
            await writer.wait_closed()

    async def _act(self, request: Request) -> Reply:
        args = request.args
        if args.action == "close":
            names = [name for name in self._tabs if args.all or args.kill or name == args.name]
            for name in names:
                await self._tabs.pop(name).page.context.close()
            return Reply(f"Closed {counted(len(names), 'tab')}; open: {', '.join(self._tabs) or 'none'}")
        tab = self._tabs.get(args.name) or await self._new_tab(request)
        try:
            await asyncio.wait_for(tab.configure(args, request.fence), args.timeout)
            if args.url:
                await tab.goto(args.url)
            self._tabs[args.name] = tab
        finally:
            if args.name not in self._tabs:
                await tab.page.context.close()
        if args.action == "run":
            assert self._browser
            return await script.run(self._browser, tab, args.code, args.timeout)
        heading = f"[{args.name}] {await asyncio.wait_for(tab.page.title(), args.timeout)} {tab.page.url}"
        return Reply("\n".join([heading, await tab.outline(), *tab.take_events()]))

    async def _new_tab(self, request: Request) -> Tab:
        if request.args.action == "run" and not request.args.url:
            raise ToolError(f"no tab {request.args.name!r} is open; there are: {', '.join(self._tabs)}")
        if len(self._tabs) >= MAX_TABS:
            raise ToolError(f"{MAX_TABS} tabs are open; close one first")
        if self._browser is None:
            playwright = await self._resources.enter_async_context(async_playwright())
            self._browser = await self._resources.enter_async_context(
                engines.launch(playwright, request.program)
            )
        return await Tab.open(self._browser, request.fence)


async def main(listener: socket.socket, owner: int) -> None:
    async with contextlib.AsyncExitStack() as resources:
        await Host(resources).serve(listener, owner)


if __name__ == "__main__":
    asyncio.run(main(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))

"""One tab, and what a script may do with it."""

import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote, urlsplit

from playwright.async_api import Browser, ConsoleMessage, Dialog, Locator, Page, Route

from sidecar.jsonio import Json
from sidecar.toolbox import web
from sidecar.toolbox.base import ToolError
from sidecar.toolbox.fence import Fence
from sidecar.toolbox.tools.browser.messages import Args, Viewport

MAX_EVENTS = 20
ACTION_SECONDS = 10  # so that a wrong selector is reported before the script's own time runs out
_REF = re.compile(r"(?:aria-ref=|@)?((?:f\d+)?e\d+)")


class Tab:
    def __init__(self, page: Page, fence: Fence) -> None:
        self.page = page
        self.last_screenshot: Path | None = None
        self._fence = fence
        self._args = Args(action="open")
        self._accepts_dialogs = False
        self._events: deque[str] = deque(maxlen=MAX_EVENTS)
        page.on("dialog", self._on_dialog)
        page.on("console", self._on_console)
        page.on("pageerror", lambda error: self._events.append(f"page error: {error.message}"))

    @classmethod
    async def open(cls, browser: Browser, fence: Fence) -> Self:
        size = Viewport()
        context = await browser.new_context(
            viewport={"width": size.width, "height": size.height}, accept_downloads=False
        )
        tab = cls(await context.new_page(), fence)
        await context.route(lambda url: tab._objection(url) is not None, _abort)
        return tab

    async def configure(self, args: Args, fence: Fence) -> None:
        self._args, self._fence, self.last_screenshot = args, fence, None
        self.page.set_default_timeout(min(args.timeout, ACTION_SECONDS) * 1000)
        self.page.set_default_navigation_timeout(args.timeout * 1000)
        if args.dialogs:
            self._accepts_dialogs = args.dialogs == "accept"
        if args.viewport:
            await self.page.set_viewport_size({"width": args.viewport.width, "height": args.viewport.height})

    def take_events(self) -> list[str]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def methods(self) -> dict[str, Callable[..., Awaitable[Any]]]:
        page, first = self.page, self._first
        return {
            "goto": self.goto,
            "ariaSnapshot": self.outline,
            "observe": self.outline,
            "title": page.title,
            "url": lambda: page.evaluate("location.href"),
            "text": lambda selector="body": first(selector).inner_text(),
            "click": lambda selector: first(selector).click(),
            "fill": lambda selector, text: first(selector).fill(str(text)),
            "type": lambda selector, text: first(selector).press_sequentially(str(text)),
            "press": lambda key: page.keyboard.press(key),
            "select": lambda selector, *values: first(selector).select_option(values),
            "scroll": lambda x=0, y=0: page.evaluate("([x, y]) => scrollBy(x, y)", [x, y]),
            "scrollIntoView": lambda selector: first(selector).scroll_into_view_if_needed(),
            "waitFor": self._wait_for,
            "waitForSelector": self._wait_for,
            "waitForUrl": lambda part: page.wait_for_url(lambda url: part in url),
            "waitForNavigation": lambda: page.wait_for_load_state(self._loaded()),
            "evaluate": lambda expression: page.evaluate(expression),
            "screenshot": self._screenshot,
        }

    async def goto(self, url: str) -> str:
        if objection := self._objection(url):
            raise ToolError(objection)
        response = await self.page.goto(url, wait_until=self._loaded())
        if response and response.status >= 400:
            self._events.append(f"the server answered {response.status}")
        return self.page.url

    async def outline(self) -> str:
        return await self.page.aria_snapshot(mode="ai")

    def _loaded(self) -> Literal["load", "domcontentloaded", "networkidle"]:
        wanted = self._args.wait_until
        return wanted if wanted == "load" or wanted == "domcontentloaded" else "networkidle"

    def _first(self, selector: str) -> Locator:
        if ref := _REF.fullmatch(selector):
            return self.page.locator(f"aria-ref={ref[1]}")
        return self.page.locator(re.sub(r"^(text|xpath)/", r"\1=", selector)).first

    async def _wait_for(self, selector: str, options: Json | None = None) -> None:
        timeout = (options or {}).get("timeout", self._args.timeout * 1000)
        await self._first(selector).wait_for(timeout=timeout)

    async def _screenshot(self, options: Json | None = None) -> str:
        path = self._fence.scratch / f"screenshot-{time.time_ns()}.png"
        await self.page.screenshot(path=path, full_page=bool((options or {}).get("fullPage")))
        self.last_screenshot = path
        return str(path)

    def _objection(self, url: str) -> str | None:
        try:
            parts = urlsplit(url)
            if parts.scheme == "file" and not parts.netloc:
                self._fence.readable(unquote(parts.path))
            elif parts.scheme not in ("http", "https", "data", "blob") and url != "about:blank":
                return f"{url}: give an http:// or https:// address, or file:// inside the project"
        except (ToolError, ValueError) as error:
            return str(error)
        if web.is_metadata_host(parts.hostname or ""):
            return f"{parts.hostname} is a cloud metadata address"
        return None

    async def _on_dialog(self, dialog: Dialog) -> None:
        self._events.append(
            f"{dialog.type} {'accepted' if self._accepts_dialogs else 'dismissed'}: {dialog.message}"
        )
        await (dialog.accept() if self._accepts_dialogs else dialog.dismiss())

    def _on_console(self, message: ConsoleMessage) -> None:
        if message.type == "error" and not message.location["url"].endswith("/favicon.ico"):
            self._events.append(f"console error: {message.text}")


async def _abort(route: Route) -> None:
    await route.abort("accessdenied")


def short_error(error: Exception) -> str:
    """Playwright follows its message with a long log, whose first lines say what it waited for."""
    return "\n".join(
        [line for line in str(error).splitlines() if line.strip() and "<launching>" not in line][:6]
    )

"""The relay: one run's requests to a model host, sorted into those that we process, refuse or pass on."""

import contextlib
import fnmatch
import functools
from urllib.parse import urlsplit

import h11

from sidecar import jsonio, logs
from sidecar.dialects import routes
from sidecar.dialects.routes import Route
from sidecar.errors import Refused, SidecarError
from sidecar.relay import bodies, upstream
from sidecar.relay.downstream import JSON
from sidecar.relay.http import Connection, Disconnected, header
from sidecar.relay.pipeline import as_refusal
from sidecar.relay.processor import Processor
from sidecar.run import Run


class Relay:
    def __init__(self, run: Run) -> None:
        self.run = run

    @functools.cached_property
    def _processor(self) -> Processor:
        return Processor(self.run)

    async def warm_up(self) -> None:
        """Load what the first request would otherwise wait for."""
        with contextlib.suppress(SidecarError):  # that request will report it
            await self._processor.warm_up()

    async def handle(self, connection: Connection, request: h11.Request, url: str) -> None:
        """Serve one request. `url` is where the client meant it to go."""
        route = routes.route_of(url)
        with contextlib.suppress(Disconnected):
            try:
                await self._sort(connection, request, url, route)
            except Disconnected:
                raise
            except Exception as error:
                await _refuse(connection, route, as_refusal(error))
        self.run.on_change()

    async def _sort(
        self, connection: Connection, request: h11.Request, url: str, route: Route | None
    ) -> None:
        is_post, is_upgrade = request.method == b"POST", bool(header(request, "upgrade"))
        form = routes.unreadable_form(url) if is_post or is_upgrade else None
        if route and is_post and header(request, "authorization").startswith("AWS4-"):
            form = "a request signed with SigV4"
        if not (form or (route and (is_post or is_upgrade))) or self.is_listed(url):
            await upstream.pass_through(self.run.http, connection, request, url)
        elif form or route is None:
            refusal = (
                f"the model route on {urlsplit(url).hostname} uses {form}, which cannot be read or guarded;"
                " list the host under `pass_through` to let it by unprotected"
            )
            self.run.notify(refusal)
            raise Refused(refusal)
        elif not is_post:
            raise Refused("WebSockets are not supported: use POST", status=426)  # agents fall back at once
        else:
            if int(header(request, "content-length") or 0) > bodies.MAX_BODY_BYTES:
                raise Refused(f"the request is larger than {bodies.MAX_BODY_BYTES >> 20} MB", status=413)
            raw = await connection.read_body(bodies.MAX_BODY_BYTES)
            is_large = len(raw) > bodies.LARGE_BODY_BYTES
            await self._processor.process(connection, request, url, route, raw)
            if is_large:
                del raw
                bodies.release_memory()

    def is_listed(self, url: str) -> bool:
        """An entry of `pass_through` is a host, or a host and the start of a path. Either may hold a `*`."""
        parts = urlsplit(url)
        for entry in self.run.settings(None).pass_through:
            host, _, path = entry.split("://")[-1].partition("/")
            is_host = any(
                fnmatch.fnmatch(name, host.lower()) for name in (parts.hostname or "", parts.netloc)
            )
            if is_host and fnmatch.fnmatch(parts.path, f"/{path}*"):
                return True
        return False


async def _refuse(connection: Connection, route: Route | None, error: Refused) -> None:
    logs.log.info("refused", status=error.status, reason=str(error))
    if not connection.has_begun:
        dialect = route.dialect if route else routes.ANTHROPIC
        body = dialect.error(error.status, f"sidecar: {error}", error.code)
        await connection.respond(error.status, JSON, jsonio.dumps(body))

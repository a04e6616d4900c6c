"""Engram, a local memory server: a project's recent observations out, compaction summaries in."""

import contextlib
import re
import uuid
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import httpx
import trio

from sidecar import jsonio, outbound
from sidecar.errors import SidecarError
from sidecar.jsonio import Json
from sidecar.services.engram_address import address, unix_socket

READ_SECONDS = 1.5
WRITE_SECONDS = 3.0
RESEND_PAUSE_SECONDS = 0.25
_OBSERVATIONS = "### Recent Observations"


class EngramError(SidecarError):
    pass


class NoAnswer(EngramError):
    """A timeout, a broken connection or an unreadable success: the request may have taken effect."""


class Rejected(EngramError):
    def __init__(self, status: int, code: object) -> None:
        super().__init__(f"Engram answered HTTP {status}" + (f" ({code!s:.60})" if code else ""))
        self.status = status
        self.code = code


@contextlib.asynccontextmanager
async def connect(env: Mapping[str, str]) -> AsyncIterator["Engram"]:
    if (url := address(env)) is None:
        raise NoAnswer("Engram is switched off")
    if socket := unix_socket(env):
        http = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(uds=socket))
    else:
        http = outbound.client(env)
    async with http:
        yield Engram(http, url, env.get("ENGRAM_HTTP_TOKEN", "").strip())


async def is_up(env: Mapping[str, str]) -> bool:
    try:
        async with connect(env) as engram:
            return (await engram.call("GET", "/health")).get("service") == "engram"
    except EngramError:
        return False


class Engram:
    def __init__(self, http: httpx.AsyncClient, url: str, token: str) -> None:
        self._http = http
        self._url = url
        self._headers = {"content-type": "application/json"}
        if token:
            self._headers["authorization"] = f"Bearer {token}"

    async def project_of(self, folder: Path) -> str:
        """Engram's own name for it, so that we share what its other clients have saved."""
        with contextlib.suppress(Rejected):
            if name := (await self.call("GET", "/project/current", {"cwd": str(folder)})).get("project"):
                return str(name)
        return folder.name

    async def recall(self, project: str, count: int) -> list[str]:
        """The newest observations, whole."""
        try:
            rows = await self._request("GET", "/observations/recent", {"project": project, "limit": count})
        except Rejected as error:
            if error.code == "unknown_project":
                return []
            if error.status in (400, 404, 405):
                return await self._beginnings(project, count)
            raise
        rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
        return [f"**{row.get('title', '')}**: {row.get('content', '')}".strip() for row in rows[:count]]

    async def _beginnings(self, project: str, count: int) -> list[str]:
        """From a server without that route: Markdown, with 300 characters of each."""
        query = {"project": project, "observations": count, "sessions": -1, "prompts": -1}
        text = str((await self.call("GET", "/context", query)).get("context") or "")
        if _OBSERVATIONS not in text:
            return (
                [text.strip()] if any(line.strip() and line[0] != "#" for line in text.splitlines()) else []
            )
        rows = re.split(r"^(?=- \[[\w-]{2,}\] \*\*)", text.partition(_OBSERVATIONS)[2], flags=re.MULTILINE)[
            1:
        ]
        return [row.removeprefix("- ").strip() for row in rows[:count]]  # older servers ignore the caps

    async def retain(self, project: str, folder: Path, session: str, summary: str) -> int:
        """The id of the saved observation. The same summary is the same operation, in any run."""
        registration = {"id": session, "project": project, "directory": str(folder)}
        registered = await self.call(
            "POST", "/sessions", registration | {"ownership_mode": "project_owned", "resume": True}
        )
        operation = str(uuid.uuid5(uuid.NAMESPACE_OID, jsonio.dumps([project, session, summary])))
        observation = {
            "session_id": registered.get("id") or session,
            "project": project,
            "scope": "project",
            "type": "session_summary",
            "title": "Compaction recovery summary",
            "content": summary,
            # A save replaces what has the same key, so one fixed key would keep only the latest summary.
            "topic_key": f"session/compaction-recovery/{operation[:8]}",
            "operation_id": operation,
        }
        return await self._save_once(observation, operation)

    async def _save_once(self, observation: Json, operation: str) -> int:
        with contextlib.suppress(NoAnswer):
            return _id_in(await self.call("POST", "/observations", observation))
        try:
            return await self._look_up(operation)
        except Rejected as error:
            if error.code != "observation_save_result_not_found":
                raise  # it may have been saved, so sending it again could save it twice
        await trio.sleep(RESEND_PAUSE_SECONDS)
        try:
            return _id_in(await self.call("POST", "/observations", observation))
        except EngramError as error:
            if isinstance(error, Rejected) and error.status not in (409, 410):
                raise
        return await self._look_up(operation)

    async def _look_up(self, operation: str) -> int:
        found = await self.call("GET", "/observations/save-result", {"operation_id": operation})
        return _id_in(found if found.get("status") == "committed" else {})

    async def call(self, method: str, route: str, fields: Json | None = None) -> Json:
        body = await self._request(method, route, fields)
        if not isinstance(body, dict):
            raise NoAnswer("Engram's reply cannot be read")
        return body

    async def _request(self, method: str, route: str, fields: Json | None) -> object:
        is_read = method == "GET"
        try:
            with trio.fail_after(READ_SECONDS if is_read else WRITE_SECONDS):
                response = await self._http.request(
                    method,
                    self._url + route,
                    params=fields if is_read else None,
                    content=None if is_read else jsonio.dumps(fields),
                    headers=self._headers,
                )
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, trio.TooSlowError) as error:
            raise NoAnswer(f"Engram did not answer ({type(error).__name__})") from error
        body = None
        with contextlib.suppress(ValueError):
            body = jsonio.loads(response.content)
        if not response.is_success:
            raise Rejected(response.status_code, body.get("code") if isinstance(body, dict) else None)
        return body


def _id_in(body: Json) -> int:
    id = body.get("id")
    if type(id) is not int or id <= 0:
        raise NoAnswer("Engram did not say that the summary was saved")
    return id

"""The server's side of one HTTP/1.1 connection."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from http.client import responses
from pathlib import Path

import h11
import trio

from sidecar.errors import Refused

type Headers = Iterable[tuple[bytes, bytes]] | Iterable[tuple[str, str]]
type RawHeaders = list[tuple[bytes, bytes]]

RECEIVE_BYTES = 1 << 18
MAX_HEAD_BYTES = 1 << 18
_HOP_BY_HOP = frozenset(
    {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"proxy-authenticate"}
    | {b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect", b"host"}
)
OF_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"content-digest")


class Disconnected(Exception):
    """The client has gone, or has stopped speaking HTTP."""


def header(request: h11.Request, name: str) -> str:
    wanted = name.encode()
    return next((value.decode("latin-1") for key, value in request.headers if key == wanted), "")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *also_dropped: bytes) -> RawHeaders:
    return [
        (n, value)
        for n, value in headers
        if (name := n.lower()) not in _HOP_BY_HOP and name not in also_dropped
    ]


def _folder_at(ends: tuple[object, object], token: str) -> Path | None:
    import psutil

    with contextlib.suppress(psutil.Error):
        for found in psutil.net_connections("tcp4"):
            if found.pid and (found.laddr, found.raddr) == ends:
                client = psutil.Process(found.pid)
                return (
                    Path(client.cwd()) if any(token in text for text in client.environ().values()) else None
                )
    return None


class Connection:
    """Every method but `next_request` raises Disconnected if the client is gone."""

    def __init__(self, stream: trio.abc.Stream, ahead: bytes = b"") -> None:
        """`ahead` has been read from the stream already."""
        self.stream = stream
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._unsent = b""
        self._folders: dict[str, Path | None] = {}
        if ahead:
            self._http.receive_data(ahead)

    @property
    def unread(self) -> bytes:
        return self._http.trailing_data[0]

    async def client_folder(self, token: str) -> Path | None:
        """Where the process at the other end works, if it was started with this token in its environment."""
        plain = getattr(self.stream, "transport_stream", self.stream)
        if token not in self._folders and isinstance(plain, trio.SocketStream):
            with contextlib.suppress(OSError):
                ends = plain.socket.getpeername(), plain.socket.getsockname()
                self._folders[token] = await trio.to_thread.run_sync(_folder_at, ends, token)
        return self._folders.get(token)

    async def next_request(self) -> h11.Request | None:
        """None once the connection can carry no more requests."""
        try:
            if self._http.our_state is not h11.IDLE:
                if self._http.our_state not in (h11.DONE, h11.MUST_CLOSE):
                    return None
                # A client that is still sending would otherwise see a reset, and not our answer.
                with trio.move_on_after(5):
                    async for _ in self.body():
                        pass
                self._http.start_next_cycle()
            event = await self._next_event()
        except (Disconnected, h11.LocalProtocolError):
            return None
        return event if isinstance(event, h11.Request) else None

    async def body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._next_event(), h11.Data):
                yield event.data

    async def read_body(self, limit: int) -> bytes:
        """Raises Refused past the limit."""
        pieces, size = [], 0
        async with contextlib.aclosing(self.body()) as body:  # type: ignore[type-var]
            async for piece in body:
                pieces.append(piece)
                size += len(piece)
                if size > limit:
                    raise Refused(f"the request is larger than {limit >> 20} MB", status=413)
        return b"".join(pieces)

    async def respond(self, status: int, headers: Headers = (), body: bytes = b"") -> None:
        self.begin(status, [*headers, ("content-length", str(len(body)))])
        await self.end(body)

    def begin(self, status: int, headers: Headers) -> None:
        """The head leaves with the next `write` or `end`."""
        head = h11.Response(status_code=status, headers=list(headers), reason=responses.get(status, ""))  # type: ignore[arg-type]
        self._unsent = self._http.send(head)

    @property
    def has_begun(self) -> bool:
        return self._http.our_state is not h11.SEND_RESPONSE

    async def write(self, data: bytes) -> None:
        await self._send(*([h11.Data(data)] if data else []))

    async def end(self, data: bytes = b"") -> None:
        await self._send(*([h11.Data(data)] if data else []), h11.EndOfMessage())

    async def detach(self, status: int = 200, headers: Headers = ()) -> bytes:
        """Accept a CONNECT (200) or an upgrade (101). `stream` is then raw; returns what was read ahead."""
        await self.read_body(0)
        kind = h11.InformationalResponse if status == 101 else h11.Response
        await self._send(kind(status_code=status, headers=list(headers), reason=responses[status]))  # type: ignore[arg-type]
        return self.unread

    async def wait_closed(self) -> None:
        """Returns when the client hangs up. For use while its request is being answered."""
        with contextlib.suppress(Disconnected):
            ahead = 0
            while ahead < MAX_HEAD_BYTES:
                if not (data := await self._receive()):
                    return
                ahead += len(data)
            await trio.sleep_forever()

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                await self._receive()
        except h11.RemoteProtocolError as error:
            raise Disconnected from error
        return event

    async def _receive(self) -> bytes | bytearray:
        try:
            data = await self.stream.receive_some(RECEIVE_BYTES)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise Disconnected from error
        self._http.receive_data(data)  # type: ignore[arg-type]
        return data

    async def _send(self, *events: h11.Event) -> None:
        data = b"".join([self._unsent, *(self._http.send(event) or b"" for event in events)])
        self._unsent = b""
        try:
            if data:
                await self.stream.send_all(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise Disconnected from error

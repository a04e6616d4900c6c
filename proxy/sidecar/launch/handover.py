"""What a launcher tells each proxy that it starts. It crosses a socket, so the keys touch no disk."""

import pickle

import trio

from sidecar.intercept.admission import Admission

_LENGTH_BYTES = 4


async def send(link: trio.abc.SendStream, admission: Admission) -> None:
    data = pickle.dumps(admission)  # variables and paths need not be UTF-8, which JSON would insist on
    await link.send_all(len(data).to_bytes(_LENGTH_BYTES) + data)


async def receive(link: trio.abc.ReceiveStream) -> Admission:
    """Reads no further than its end. Raises EOFError if the launcher has gone."""
    length = int.from_bytes(await _exactly(link, _LENGTH_BYTES))
    admission: Admission = pickle.loads(await _exactly(link, length))
    return admission


async def _exactly(link: trio.abc.ReceiveStream, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (more := await link.receive_some(length - len(data))):
            raise EOFError
        data += more
    return data

"""What a launcher tells each proxy that it starts. It crosses a socket, so the keys touch no disk."""

import trio

from sidecar.intercept.admission import Admission
from sidecar.intercept.streams import receive_exactly

_LENGTH_BYTES = 4


async def send(link: trio.abc.SendStream, admission: Admission) -> None:
    data = admission.encode()
    await link.send_all(len(data).to_bytes(_LENGTH_BYTES) + data)


async def receive(link: trio.abc.ReceiveStream) -> Admission:
    """Reads no further than its end. Raises EOFError if the launcher has gone."""
    length = int.from_bytes(await receive_exactly(link, _LENGTH_BYTES))
    return Admission.decode(await receive_exactly(link, length))

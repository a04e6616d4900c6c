"""Small things to do with byte streams."""

import contextlib

import trio

GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
_PIECE_BYTES = 1 << 18


async def receive_exactly(stream: trio.abc.ReceiveStream, length: int) -> bytes:
    """Raises EOFError if the stream ends first."""
    data = b""
    while len(data) < length:
        if not (more := await stream.receive_some(length - len(data))):
            raise EOFError
        data += more
    return data


async def splice(client: trio.abc.Stream, said: bytes, server: trio.abc.Stream, answered: bytes) -> None:
    """Join two streams, each after what was read from it. Either may stop sending and still listen."""

    async def pump(source: trio.abc.Stream, data: bytes | bytearray, sink: trio.abc.Stream) -> None:
        with contextlib.suppress(*GONE):
            await sink.send_all(data)
            while data := await source.receive_some(_PIECE_BYTES):
                await sink.send_all(data)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                await sink.send_eof()
                return
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, said, server)
        nursery.start_soon(pump, server, answered, client)

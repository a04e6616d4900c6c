"""Request bodies: their limits, and their compression."""

import io
import sys
import zlib
from collections.abc import Callable

from sidecar.errors import Refused
from sidecar.jsonio import Json
from sidecar.relay.decoder import Decoder

LARGE_BODY_BYTES = 2 << 20
MAX_BODY_BYTES = 64 << 20  # also after decompression; no provider takes more than 50 MB


def _zlib(data: bytes, most: int) -> bytes:
    return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)  # with a gzip or a zlib header


def _brotli(data: bytes, most: int) -> bytes:
    import brotli

    plain: bytes = brotli.Decompressor().process(data, output_buffer_limit=most)
    return plain


def _zstd(data: bytes, most: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return zstd.ZstdFile(io.BytesIO(data)).read(most)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _zlib,
    "deflate": _zlib,
    "br": _brotli,
    "zstd": _zstd,
}


def decompress(data: bytes, encoding: str) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return data
    if encoding not in _DECODERS:
        raise Refused(f"a request in the encoding {encoding!r} cannot be read", status=415)
    try:
        plain = _DECODERS[encoding](data, MAX_BODY_BYTES + 1)
    except Exception as error:  # each library has errors of its own
        raise Refused(f"the request is not valid {encoding} data") from error
    if len(plain) > MAX_BODY_BYTES:
        raise Refused(f"the request is larger than {MAX_BODY_BYTES >> 20} MB", status=413)
    return plain


def parse(data: bytes, decoder: Decoder) -> Json:
    try:
        body = decoder.decode(data)
    except ValueError as error:
        raise Refused(f"the request cannot be read as JSON: {error}") from error
    if not isinstance(body, dict):
        raise Refused("the request is not a JSON object")
    return body


def release_memory() -> None:
    """glibc keeps what a large request freed, several times its size, unless it is asked."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

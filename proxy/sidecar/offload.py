"""A thread costs more than most turns' work, but long work must not hold up other streams."""

from collections.abc import Callable

import trio

INLINE_BYTES = 128 << 10


async def inline_unless_long[T](work: Callable[[], T], *, is_long: bool) -> T:
    return await trio.to_thread.run_sync(work) if is_long else work()


async def inline_if_small[T](work: Callable[[], T], size: int) -> T:
    return await inline_unless_long(work, is_long=size > INLINE_BYTES)

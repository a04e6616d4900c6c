"""Material and checks that the SDK suite and the real-agent suite share."""

import difflib
import itertools
import random
import re
import string

from support.script import Call

LOG_LINES = 700
ERROR_LINE = "ERROR: the payment gateway refused order 4417"


def made_up_key(seed=0):
    return "sk_" + "live_" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=32))


def log_line(number):
    return (
        ERROR_LINE if number == 300 else f"step {number}: checksum {number * 2654435761 % 16**8:08x} stored"
    )


def long_log():
    """Over 16 KB, and under the size at which any agent would cut it itself."""
    return "".join(f"{log_line(number)}\n" for number in range(1, LOG_LINES + 1))


def placeholder_in(request):
    return re.search(r"\[SECRET:[^:\]]+:\w+\]", "\n".join(result.text for result in request.results))[0]


def recall(**arguments):
    """A part that does what the newest notice of cut text says."""

    def call(request):
        ids = re.findall(
            r'sidecar_recall\(id="([^"]+)"', "\n".join(result.text for result in request.results)
        )
        return Call("sidecar_recall", {"id": ids[-1], **arguments})

    return call


def assert_history_only_grows(requests):
    """Each request starts with all of the one before it, which is what keeps a prompt cache warm."""
    for number, (earlier, later) in enumerate(itertools.pairwise(requests), 1):
        before = _outline(earlier)
        changes = list(difflib.unified_diff(before, _outline(later)[: len(before)], n=1, lineterm=""))
        assert not changes, f"request {number} changed its history:\n" + "\n".join(
            line[:300] for line in changes[:20]
        )


def _outline(request):
    parts = [f"{message.role}: {part}" for message in request.messages for part in message.parts]
    lines = [line for part in parts for line in part.split(r"\n")]
    return [*request.system.splitlines(), *map(str, request.tools.items()), *lines]

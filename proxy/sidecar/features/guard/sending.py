"""What a program would send to the network."""

import re
from collections.abc import Iterator

from sidecar.features.guard import marks
from sidecar.features.guard.process import STDIN, Process

# @file, name=@file, FILE:file
_ATTACHED = re.compile(r"(?:@|[\w.\[\]-]+(?:=@|=<|@(?=[./~]))|(?i:file|open):)([^;,]+)")
_PUT = re.compile(r"""(?:^|;)[ \t]*+(?:m?put|mirror -R)(?: ++-\w++)*+ ++["']?+([^\s;"']++)""", re.MULTILINE)
_AUTHENTICATION = ("-H", "--header", "-u", "--user", "--oauth2-bearer", "--password", "-b", "-a", "--auth")


def is_sender(process: Process) -> bool:
    if process.name in ("gh", "glab"):
        return process.args[:1] not in (["secret"], ["auth"], ["variable"], ["ssh-key"])  # made for secrets
    return process.is_among("senders") or (process.name, process.args[:1]) == ("openssl", ["s_client"])


def sends_secrets(process: Process) -> bool:
    """One value out of a credential file may authenticate a request, or be a part of its address."""
    given = process.given
    data = [value for option, value in given.options if option not in _AUTHENTICATION]
    named = (re.split("[@<]", word.partition(";")[0])[-1] for word in data)
    if process.name not in ("curl", "wget") or any(name in (*STDIN, ".") for name in named):
        data.append(process.stdin)
    return any(marks.SECRET in word for word in process.args) or any(map(marks.holds_secret, data))


def files_sent(process: Process) -> Iterator[str]:
    given = process.given
    texts = (*given.operands, *(value for _, value in given.options))
    yield from (found[1].strip('"') for text in texts if (found := _ATTACHED.match(text)))
    if process.name.endswith("ftp"):
        script = "\n".join([*texts, process.stdin, *map(process.read, given.values("-b"))])
        home = process.disk.places.home
        yield from (home + name[1:] if name.startswith("~/") else name for name in _PUT.findall(script))

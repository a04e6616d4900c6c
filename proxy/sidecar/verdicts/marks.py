"""Marks that stand for text which is not known before a command runs.

They travel inside ordinary strings, through variables, pipes and files, so that whatever receives a
string can see where it came from. They are Unicode noncharacters.
"""

import re

UNKNOWN = "\ufdd0"
DOWNLOAD = "\ufdd1"
SECRET = "\ufdd2"  # a credential file, or the environment
PICKED = "\ufdd3"  # a part of one, such as a token
NOWHERE = "\ufdd4"  # the working folder, where it is not known
MANY = "\ufdd5"  # the ids of all the processes, containers or keys of a broad name
ALL = UNKNOWN + DOWNLOAD + SECRET + PICKED + NOWHERE + MANY
NO_WORK = "?*#"  # a glob for entries that hold nothing, such as links
BREAK = "\ufdd8"  # between two arguments
SOME_NAME = "?*~"  # a glob for some of a folder's entries, but not all of them

_MAX_SHOWN = 300

ANY = re.compile(f"[{ALL}]+")


def derived(*texts: str) -> str:
    """Unknown text that was made from these."""
    return UNKNOWN + "".join(
        mark for mark in (DOWNLOAD, SECRET, PICKED, MANY) if any(mark in text for text in texts)
    )


def holds_secret(text: str) -> bool:
    return SECRET in text or PICKED in text


def is_unknown(text: str) -> bool:
    """Whether even its start is unknown."""
    return ANY.match(text) is not None


def shown(text: str) -> str:
    """Cut only between words: half a secret would not be recognised and hidden."""
    text = ANY.sub("…", text.replace(SOME_NAME, "…").replace(NO_WORK, "…"))
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN].rpartition(" ")[0] + " …"

"""What is known of each agent: the files in policies/agents/."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sidecar import policy

GENERIC = "generic"
# Words that may stand before the agent's name: programs that run another, their options, variables.
# Not `-c`: the line that follows it may start anything.
_LEADS_ON = re.compile(
    r"(.*/)?(env|npx|bunx?|node|p?npm|pnpx|yarn|mise|nice|nohup|time|timeout|caffeinate"
    r"|python[\d.]*|(ba|da|z)?sh)"
    r"|exec|dlx|x|-(?![a-z]*c$).*|\w+=.*|\d+[smhd]?"
)


class Restriction(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """When one of the agent's own checks is in force. Any `if_` sign outranks `unless_argument`."""

    by_default: bool = False
    unless_argument: str | None = None  # patterns for the start of an argument
    if_argument: str | None = None
    if_config: str | None = None  # a pattern for the text of its configuration
    if_files: tuple[str, ...] = ()


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A path may hold `~`, `${VARIABLE:-default}` and `*`. A relative one is sought in the project."""

    commands: tuple[str, ...]
    name: str = GENERIC  # that of the file
    packages: tuple[str, ...] = ()  # on npm
    user_agents: tuple[str, ...] = ()  # how its User-Agent begins, in lower case
    resume: str | None = None
    arguments: tuple[str, ...] = ()  # put before the user's own
    variables: dict[str, str] = {}
    proxy_variables: tuple[str, ...] = ()  # those that it reads beside HTTPS_PROXY
    shell: str | None = None  # the variable through which its shell can be wrapped
    config_files: tuple[str, ...] = ()
    config_options: tuple[str, ...] = ()  # options whose value is configuration, or a file of it
    pin_option: str | None = None  # takes a JSON file whose `env` outranks that of its own settings
    config_variables: tuple[str, ...] = ()
    base_url_key: str | None = None  # how the name of a setting that holds a base URL ends
    server_variables: tuple[str, ...] = ()  # variables that name a server, and cannot be re-pointed
    local_servers: dict[str, list[str]] = {}  # by a pattern for its arguments or configuration
    variable_files: tuple[str, ...] = ()  # .env files that it loads
    checks_commands: Restriction = Restriction()
    asks_before_writing: Restriction = Restriction()
    limits_reading: Restriction = Restriction()


@functools.cache
def all_profiles() -> dict[str, Profile]:
    return {
        file.stem: msgspec.structs.replace(policy.read_typed(file, Profile), name=file.stem)
        for file in sorted((policy.POLICIES / "agents").glob("*.toml"))
    }


def recognise(argv: Sequence[str]) -> tuple[Profile, int]:
    """The agent in a command line, and the index of the word that names it."""
    for index, word in enumerate(argv):
        name = re.sub(r"(?<=.)@[\w.^~-]*$", "", word)  # a version
        for profile in all_profiles().values():
            is_package = any(name == package or f"/{package}/" in name for package in profile.packages)
            if is_package or Path(name).name in profile.commands:
                return profile, index
        if not _LEADS_ON.fullmatch(word):
            break
    return all_profiles()[GENERIC], 0

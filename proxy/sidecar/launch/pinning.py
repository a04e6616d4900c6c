"""For an agent whose own settings assign variables, and so would undo ours: Claude Code's `env` table."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from sidecar import jsonio, paths
from sidecar.launch.agent_config import AgentConfig

_ROUTING = re.compile(r"(?i)(https?|all|no)_proxy|\w+_BASE_URL|\w+_CA_(CERTS|BUNDLE)|SSL_CERT_FILE")


def assigned(config: AgentConfig) -> dict[str, str]:
    """The routing variables in the user's own settings. A repository's may not be trusted."""
    found: dict[str, str] = {}
    if config.profile.pin_option and not config.has_config_option:
        for text in config.users_own():
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                table = jsonio.loads(text)["env"]
                found |= {name: str(value) for name, value in table.items() if _ROUTING.fullmatch(name)}
    return found


def arguments(option: str, variables: Mapping[str, str], folder: Path) -> list[str]:
    """Settings given as an argument outrank the user's. They go in a file, as arguments are public."""
    file = folder / "settings.json"
    paths.write_private(file, jsonio.dumps({"env": dict(variables)}))
    return [option, str(file)]

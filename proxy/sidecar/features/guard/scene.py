"""Where a call is judged from."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sidecar import paths
from sidecar.features.guard import marks
from sidecar.features.guard.places import Places
from sidecar.settings import Settings

MAX_STEPS = 50_000

_places = functools.lru_cache(maxsize=16)(Places)


@dataclass(frozen=True, slots=True)
class Scene:
    """All that a verdict depends on, besides the call and the disk."""

    settings: Settings
    env: Mapping[str, str]
    places: Places
    folders: tuple[str, ...]  # where the shell may be now
    max_steps: int = MAX_STEPS  # a line that takes more to follow is unreadable

    @classmethod
    def of(
        cls,
        env: Mapping[str, str],
        settings: Settings,
        project: Path | None,
        folder: Path | None,
        private_folder: str | None = None,
    ) -> Self:
        home = env.get("HOME") or str(Path.home())
        own = (str(paths.config_dir()), str(paths.state_path()), private_folder or env.get("SIDECAR_RUN", ""))
        places = _places(home, str(project or ""), env.get("TMPDIR", ""), own, settings.protected)
        return cls(settings, env, places, (str(folder or marks.NOWHERE),))

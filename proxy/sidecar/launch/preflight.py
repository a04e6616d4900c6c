"""Whatever in the settings would make the proxy fail is found first, while there is a screen to say it on."""

from collections.abc import Mapping
from pathlib import Path

from sidecar import settings, variants
from sidecar.intercept import hosts


def checked_settings(env: Mapping[str, str], project: Path | None) -> settings.Loaded:
    loaded = settings.load(env, project)
    hosts.from_setting(loaded.settings.hosts)
    if loaded.settings.variant != "off":
        variants.text_of(loaded.settings.variant)
    return loaded

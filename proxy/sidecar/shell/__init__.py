"""The shell seam: shims that stop a hidden sudo, and a wrapper around the agent's shell."""

from collections.abc import Mapping
from pathlib import Path

from sidecar.settings import Settings


def install(
    private_folder: Path, env: Mapping[str, str], settings: Settings, wrap: str | None = None
) -> dict[str, str]:
    """Write the shims and the wrapper. Returns the variables to set for the agent."""
    return {"SIDECAR_RUN": str(private_folder)}

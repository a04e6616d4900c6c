"""The guard on the wire. It stops accidents, and is no sandbox; `sidecar.verdicts` does the judging."""

from sidecar.features.guard.feature import Guard

__all__ = ["Guard"]

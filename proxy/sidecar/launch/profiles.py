"""Moved to sidecar.agents."""

from sidecar.agents import recognise

__all__ = ["recognise"]

"""Typed tools behind `sidecar tool`, `sidecar mcp` and the wire."""

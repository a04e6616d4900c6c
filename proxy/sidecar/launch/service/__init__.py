"""The long-lived proxy, which serves every shell that `sidecar env` has registered.

control      finding it, and talking to it
daemon       the process itself
enrolment    what `sidecar env` does
systemd      its units, and what systemd expects of it
"""

from sidecar.launch.service.control import attach, warning

__all__ = ["attach", "warning"]

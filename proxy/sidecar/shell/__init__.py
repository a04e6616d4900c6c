"""The shell seam: `sidecar sh` and the PATH shims."""

"""What the agents' own logs cost, and would have cost with the sidecar. Nothing leaves the machine."""

"""The proxy's port: tokens, tunnels, and TLS for model hosts."""

LOOPBACK = "127.0.0.1"

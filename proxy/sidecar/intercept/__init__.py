"""The proxy's port: tokens, tunnels, and TLS for model hosts."""

"""The project on disk: what git knows of it, and its checkpoints."""

"""What a shell command would run, and where."""

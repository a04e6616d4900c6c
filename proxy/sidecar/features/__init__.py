"""What the sidecar does to a conversation, blind to dialect and agent."""

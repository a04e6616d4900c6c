"""What is stored: history, archive, audit trail and usage."""

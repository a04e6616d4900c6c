"""`sidecar top`: a live view of the ledger."""

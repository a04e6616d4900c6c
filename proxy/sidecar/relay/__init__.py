"""Model requests, from the agent through the features to the provider and back."""

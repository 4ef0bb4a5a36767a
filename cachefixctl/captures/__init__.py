"""Working with saved requests: reading them, comparing two, and replaying many."""

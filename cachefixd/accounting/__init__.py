"""What calls used and cost, why the cache missed, and what was saved. Nothing here edits a request."""

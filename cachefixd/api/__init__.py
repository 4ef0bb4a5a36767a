"""Facts about Anthropic's API: models, prices, cache lifetimes, usage and quota. No request is read here."""

"""The figures of `cost` and `quota`, worked out from the daemon's call records."""

"""Handoffs: notes that a large session leaves, so that a fresh one can continue its work."""

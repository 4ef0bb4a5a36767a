"""Talking to a running cachefixd."""

"""Finds what the client changed in the part of a request that it had sent before. Pure."""

"""Checks of the chain from Claude Code to the API. They change nothing, and each fault names its fix."""

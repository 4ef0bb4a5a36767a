"""Trying, against the real API, each assumption that the daemon's edits rest on.

Every request is made up here: nothing of the user's is sent but the key. A check first sends a control,
which is the same request without the edit, so that a failure can be blamed on the edit and nothing else.
`checks.CHECKS` lists them all.
"""

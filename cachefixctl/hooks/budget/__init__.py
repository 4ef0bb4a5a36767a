"""The budget hook, for sessions that do not go through the daemon.

Dollars are counted from transcripts, and quota is taken from the status line's input.

`check` runs on every event and keeps to the hooks' import rule. It calls `count`, which loads the daemon's
prices and store, at the ends of a turn and whenever a limit may be near.
"""

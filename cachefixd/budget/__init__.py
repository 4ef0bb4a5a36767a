"""Limits on spending: what each call cost, whether a limit is reached, and refusing requests once one is.

`limits` has the rules and `charges` the stored figures. Hooks and commands share both with the daemon's
`gate`, so only the gate may import trio.
"""

"""Claude Code's transcripts, turned into figures. Nothing here writes to a transcript or needs the daemon.

    folders → rows → scan → dedupe → threads → index → history → selection

Everything up to the index is free of prices, time zones and options, so none of those can make it stale.
`reader.read_calls` gives the same calls without an index.
"""

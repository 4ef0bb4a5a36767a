"""Claude Code's transcripts, turned into figures. Nothing here writes to a transcript or needs the daemon.

    rows, results → scan → dedupe → threads → index → selection → views → report, page

Everything up to the index is free of prices, time zones and options, so none of those can make it stale.
`reader.read_calls` gives the same calls without an index.
"""

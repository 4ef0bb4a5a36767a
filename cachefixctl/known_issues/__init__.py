"""Claude Code's public issues about cache and cost. Everything that GitHub returns is untrusted text."""

"""Claude Code's status line. `data` gathers the figures and `render` words them."""

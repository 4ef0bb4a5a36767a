"""What the latency benchmark sends, what it sends it through, and what answers."""

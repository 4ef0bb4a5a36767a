"""The API on the Unix socket, and `/health` on the proxy's port."""

"""Files, folders, locks and caches. It imports only the standard library, so hooks can use it too."""

"""Terminal output and shared options. It knows nothing of what is shown."""

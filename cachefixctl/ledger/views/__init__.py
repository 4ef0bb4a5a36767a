"""The views. Each turns a `Selection` into a `Report`, and prints nothing."""

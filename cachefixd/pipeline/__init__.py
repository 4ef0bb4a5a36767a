"""Takes a request through matching, repairs, rewrites and marker rules, and stores the outcome."""

"""The reports of `cachefixctl ledger`: text, JSON, CSV and the HTML page."""

"""A request while it is being edited, and how edits become bytes. Pure: it stores and sends nothing."""

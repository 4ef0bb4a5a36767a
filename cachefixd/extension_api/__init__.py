"""The base classes of extensions and what they are handed. It knows no single extension."""

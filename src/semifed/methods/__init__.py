"""The built-in parts, one to a file."""

"""Networks, and the wrapper that gives them all one contract."""

"""A simulated run, from its settings to its result."""

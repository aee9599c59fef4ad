"""From files to batches: reading, decoding, splitting and augmenting."""

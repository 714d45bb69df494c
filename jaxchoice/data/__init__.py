"""From data frames to checked, labelled, padded NumPy arrays."""

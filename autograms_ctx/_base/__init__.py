"""Floor 1, the part that every other may use, and that uses none."""

"""Floor 1, the part that every other uses: errors, argument checks and exact JSON."""

"""Floor 3: what a program calls."""

"""Floor 5: the `autograms-ctx` command."""

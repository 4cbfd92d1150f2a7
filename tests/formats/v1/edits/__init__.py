"""Samples that were stored under `before.py` and go on under `after.py`. Neither may change."""

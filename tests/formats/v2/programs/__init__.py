"""The programs that the samples in `stored/` are paused in.

The samples hold their module names and digests of their functions, so neither may ever change.
"""

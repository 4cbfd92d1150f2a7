"""Floor 4: one turn as a transaction.

`bot` is the public face. A `transaction` takes its place in a `queue`, gets a working copy from one
of the `homes`, has the `driver` run one of the two `moves` on it, and commits.
"""

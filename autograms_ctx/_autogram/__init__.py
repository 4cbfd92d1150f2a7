"""Floor 4: one turn as a transaction.

`bot` is the public face. A turn takes its place in a `queue`, gets a working copy from one of the
two `homes`, has the `driver` run the program on it, and commits. `transaction` joins these steps.
"""

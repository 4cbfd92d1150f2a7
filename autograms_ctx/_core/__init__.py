"""Floor 1: a conversation's values and rules, and the `Model` and `Store` protocols. No I/O."""

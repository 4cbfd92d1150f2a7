"""Floor 2: which conversation, scope and turn the running code is in."""

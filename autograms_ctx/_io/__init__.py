"""Floor 2: the few ways of waiting that anyio has no portable, or no cheap, form of."""

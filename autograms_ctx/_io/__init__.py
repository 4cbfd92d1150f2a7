"""Floor 2: waiting, on asyncio and trio alike, across threads and event loops."""

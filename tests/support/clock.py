class Clock:
    """A time that only the test moves."""

    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now


class Inbox(list):
    """A `deliver` that keeps each id and result. It fails while `is_down`."""

    is_down = False

    async def __call__(self, id, result):
        if self.is_down:
            raise ConnectionError("the channel is down")
        self.append((id, result))

    @property
    def texts(self):
        return [result.reply for _, result in self]

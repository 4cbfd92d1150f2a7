"""One sample's conversation, handled alike in a memory and in a store."""

from autograms_ctx import MemoryObject


class Chat:
    def __init__(self, sample, bot, memory=None):
        """With no `memory`, the conversation is in the bot's store under the sample's name."""
        self.sample, self.bot, self._memory = sample, bot, memory

    async def apply(self, text="", **options):
        options.setdefault("deps", self.sample.deps())
        if self._memory is None:
            options["conversation_id"] = self.sample.name
        return await self.bot.apply(text, self._memory, **options)

    async def load(self) -> MemoryObject | None:
        return await self.bot.load(self.sample.name) if self._memory is None else self._memory

    async def save(self, memory):
        if self._memory is None:
            await self.bot.save(self.sample.name, memory)
        else:
            self._memory = memory

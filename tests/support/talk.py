def contents(memory):
    return [message["content"] for message in memory.to_messages()]

"""Histories in the forms that providers and other libraries use."""

from .exporting import FAILED, NO_OUTPUT, write_full_messages
from .importing import read_messages, write_messages

__all__ = ["FAILED", "NO_OUTPUT", "read_messages", "write_full_messages", "write_messages"]

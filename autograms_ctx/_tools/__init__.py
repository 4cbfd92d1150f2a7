"""What a tool is: a function, as a model is told of it and may call it.

This folder knows nothing of turns. The loop that calls tools is in `_program/tool_loop.py`.

    tools       `Tool`, the list that is given as `tools=`, and what a model is told of a result
    signatures  a function's parameters: their schema, and the check of a call against it
"""

from .tools import (
    Approve,
    CannotPauseError,
    Tool,
    Tools,
    Toolset,
    UnfinishedError,
    check_approve,
    check_tools,
    identity_of,
    is_toolset,
    known_tools,
    list_tools,
    recheck_arguments,
    result_of,
    tool,
)

__all__ = [
    "Approve",
    "CannotPauseError",
    "Tool",
    "Tools",
    "Toolset",
    "UnfinishedError",
    "check_approve",
    "check_tools",
    "identity_of",
    "is_toolset",
    "known_tools",
    "list_tools",
    "recheck_arguments",
    "result_of",
    "tool",
]

"""What a tool is: a function, as a model is told of it and may call it. It knows nothing of turns.

wrapper     `Tool`: a function with its settings
callables   looks through methods, partials and decorators to the function that was written
signatures  a function's parameters: their schema, and the check of a call against it
hints       reads the parameters' annotations
docstrings  reads the descriptions
toolsets    the list that is given as `tools=`
results     what a model is told of a value that a tool has returned
"""

from .tool import (
    Approve,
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
    refitted,
    result_of,
    tool,
)

__all__ = [
    "Approve",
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
    "refitted",
    "result_of",
    "tool",
]

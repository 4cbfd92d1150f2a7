"""The tools of an MCP server. The official SDK is imported only when an `MCPToolset` is made.

_toolset     `MCPToolset`: the server's list of tools, calls of them, and their results
_calls       one call, and the questions that the server has for the user in it
_rounds      one request of a call, and what the server needs to go on
_connection  one connection, held by a task of its own
_clients     makes the SDK's client from what the user gave as `server`
"""

from .._public import publish
from ._toolset import MCPToolset

__all__ = ["MCPToolset"]
publish(__name__, map(globals().get, __all__))

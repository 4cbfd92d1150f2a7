"""The tools of an MCP server. The official SDK is imported only when an `MCPToolset` is made."""

from .._public import publish
from ._toolset import MCPToolset

__all__ = ["MCPToolset"]
publish(__name__, map(globals().get, __all__))

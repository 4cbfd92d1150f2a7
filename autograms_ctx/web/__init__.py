"""A bot behind any chat front end that speaks AG-UI or the AI SDK's stream.

_app       `chat_app`: its routes, and who may use them
_runs      one POST, from the request to the last event
_requests  what a request asks, whichever protocol it came in
_plans     whether that is a new message, a repeat, an edit or a regeneration
_views     what a page may be shown of a conversation
_ag_ui     AG-UI
_ai_sdk    the AI SDK's stream
_events    a response of server-sent events
"""

from .._arguments import extra

with extra("web", "autograms_ctx.web"):
    from ._app import chat_app

__all__ = ["chat_app"]

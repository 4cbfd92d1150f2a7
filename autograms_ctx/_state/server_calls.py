"""What is stored of a call to an MCP server while the user is asked the server's questions."""

from dataclasses import dataclass
from typing import Literal, Self

from .._history import StoredCall
from .pauses import PausedBuiltin
from .waits import Redactor


@dataclass(kw_only=True)
class PausedServerCall(PausedBuiltin):
    """The state of the call. Its one value is the toolset. A running call changes a copy.

    A call is a series of *rounds*, each a request and the server's reply. `stage` is one of:

        ask   the user is being asked the first of `questions`
        sent  the next round is about to be sent with the answers, and so may have been
    """

    kind, has_values = "mcp", True

    tool: str  # By the server's name for it.
    arguments: str = "{}"  # As JSON.
    stage: Literal["ask", "sent"] = "ask"
    rounds: int = 0  # How many have been sent.
    request_state: str | None = None  # The server's own, which goes back to it unchanged.
    # Each is the server's key for a request, and JSON.
    questions: tuple[tuple[str, str], ...] = ()  # Those of this round that have no answer yet.
    responses: tuple[tuple[str, str], ...] = ()
    # The JSON of earlier rounds' responses. `request_state` may hold them in a form that `redact`
    # cannot read.
    earlier: tuple[str, ...] = ()

    @property
    def awaited(self) -> str:
        return "tool"  # The tool loop around it says what the user's function awaits.

    def redacted(self, redactor: Redactor) -> Self:
        """Nothing in it may change, since the call would then do something else."""
        texts = [text for _, text in (*self.questions, *self.responses)]
        for text in self.arguments, self.request_state or "", *texts, *self.earlier:
            redactor.open_call(StoredCall(name=self.tool, arguments=text, id=""))
        return self

"""Gemini's own API, generateContent, on loopback. It demands its thought signatures back."""

import base64
import json

from tests.support.providers.stand_in import StandIn

KEY = "not-a-real-key"
SKIP = b"skip_thought_signature_validator"
USAGE = {
    "promptTokenCount": 20,
    "cachedContentTokenCount": 8,
    "candidatesTokenCount": 3,
    "thoughtsTokenCount": 2,
    "totalTokenCount": 25,
}


def says(*pieces, reason="STOP"):
    return {"parts": [{"text": piece} for piece in pieces], "reason": reason}


def calls(*named, said=""):
    parts = [{"text": "Let me think.", "thought": True}, *([{"text": said}] if said else [])]
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in named]
    return {"parts": parts, "reason": "STOP"}


def fails(code, status, message):
    return {"status": code, "body": {"error": {"code": code, "status": status, "message": message}}}


def _signature(call):
    """It is not valid UTF-8, and its base64 differs between the two alphabets."""
    return b"\xfb\xff\xfe" + json.dumps([call["name"], call["args"]]).encode()


def _answer(parts, reason):
    ending = {"finishReason": reason} if reason else {}
    candidate = {"content": {"role": "model", "parts": parts}, **ending}
    return {"candidates": [candidate], "usageMetadata": USAGE, "modelVersion": "gemini-3-flash"}


class Gemini(StandIn):
    """It answers with each step of `script`, and then with the last again.

    Unlike the real one, it takes `SKIP` only for a call that it has not signed.
    """

    protocol = "HTTP/1.1"

    def __init__(self):
        super().__init__()
        self.script, self.refused, self.issued = [says("Fine.")], [], set()

    def next_step(self, body):
        if problem := self._problem(body["contents"]):
            self.refused.append(problem)
            return fails(400, "INVALID_ARGUMENT", problem)
        return self.script.pop(0) if len(self.script) > 1 else self.script[0]

    def answer(self, step, path, body):
        if "body" in step:
            given = step["body"]
            return "application/json", given if isinstance(given, str) else json.dumps(given)
        parts = self._signed(step["parts"])
        if ":streamGenerateContent" not in path:
            return "application/json", json.dumps(_answer(parts, step["reason"]))
        *early, last = parts or [{"text": ""}]
        chunks = [*(_answer([part], None) for part in early), _answer([last], step["reason"])]
        return "text/event-stream", "".join(f"data: {json.dumps(one)}\r\n\r\n" for one in chunks)

    def _signed(self, parts):
        """Only the first of parallel calls has a signature."""
        parts = [dict(part) for part in parts]
        if first := next((part for part in parts if "functionCall" in part), None):
            self.issued.add(signature := _signature(first["functionCall"]))
            first["thoughtSignature"] = base64.b64encode(signature).decode()
        return parts

    def _problem(self, contents):
        for content, after in zip(contents, [*contents[1:], {"parts": []}], strict=True):
            made = [part for part in content["parts"] if "functionCall" in part]
            if len(made) != sum("functionResponse" in part for part in after["parts"]):
                return "The number of function responses must equal that of function calls."
            if made:
                given = base64.urlsafe_b64decode(made[0].get("thoughtSignature", ""))
                own = _signature(made[0]["functionCall"])
                if given != (own if own in self.issued else SKIP):
                    return "Function call is missing a thought_signature in functionCall parts."
        return None

"""Gemini's own API, generateContent, on loopback. It demands its thought signatures back."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    return {"code": code, "body": {"error": {"code": code, "status": status, "message": message}}}


def _signature(call):
    """It is not valid UTF-8, and its base64 differs between the two alphabets."""
    return b"\xfb\xff\xfe" + json.dumps([call["name"], call["args"]]).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.peers.add(self.client_address)
        if problem := self._problem(body["contents"]):
            self.server.refused.append(problem)
            step = fails(400, "INVALID_ARGUMENT", problem)
        else:
            step = (
                self.server.script.pop(0) if len(self.server.script) > 1 else self.server.script[0]
            )
        if step.get("hang"):
            self.server.stopping.wait(30)
        elif "body" in step:
            text = step["body"] if isinstance(step["body"], str) else json.dumps(step["body"])
            self._send(step.get("code", 200), "application/json", text)
        elif ":streamGenerateContent" in self.path:
            *early, last = self._signed(step["parts"]) or [{"text": ""}]
            chunks = [*(_answer([part], None) for part in early), _answer([last], step["reason"])]
            events = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
            self._send(200, "text/event-stream", events)
        else:
            answer = _answer(self._signed(step["parts"]), step["reason"])
            self._send(200, "application/json", json.dumps(answer))

    def _signed(self, parts):
        """Only the first of parallel calls has a signature."""
        parts = [dict(part) for part in parts]
        if first := next((part for part in parts if "functionCall" in part), None):
            self.server.issued.add(signature := _signature(first["functionCall"]))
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
                if given != (own if own in self.server.issued else SKIP):
                    return "Function call is missing a thought_signature in functionCall parts."
        return None

    def _send(self, code, media_type, text):
        self.send_response(code)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _answer(parts, reason):
    ending = {"finishReason": reason} if reason else {}
    candidate = {"content": {"role": "model", "parts": parts}, **ending}
    return {"candidates": [candidate], "usageMetadata": USAGE, "modelVersion": "gemini-3-flash"}


class Gemini(ThreadingHTTPServer):
    """It answers with each step of `script`, and then with the last again.

    Unlike the real one, it takes `SKIP` only for a call that it has not signed.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.bodies, self.refused, self.peers = [says("Fine.")], [], [], set()
        self.issued, self.stopping = set(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

"""A loopback server that speaks providers' protocols, to show what a real model cannot."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANTHROPIC_REASON = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}


def openai_answer(text, reason, stream, read=7, written=2):
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    field, finish = ("refusal", "stop") if reason == "refusal" else ("content", reason)
    if not stream:
        message = {"role": "assistant", "content": None, field: text or None}
        return {
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage,
        }
    deltas = [{"role": "assistant", "content": None}, *({field: letter} for letter in text)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if reason:
        chunks.append({"choices": [{"index": 0, "delta": None, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": usage})
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def anthropic_answer(text, reason, stream, read=7, written=2):
    usage = {"input_tokens": read - 3, "cache_read_input_tokens": 3, "output_tokens": written}
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": ""},
        {"type": "text", "text": text},
    ]
    if not stream:
        stop = ANTHROPIC_REASON.get(reason, reason)
        return {"type": "message", "content": blocks, "stop_reason": stop, "usage": usage}
    deltas = [{"type": "thinking_delta", "thinking": "hm"}]
    deltas += [{"type": "text_delta", "text": letter} for letter in text]
    events = [{"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}]
    events += [{"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas]
    if reason:
        stop = {"stop_reason": ANTHROPIC_REASON.get(reason, reason)}
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}})
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class Handler(BaseHTTPRequestHandler):
    def setup(self):
        super().setup()
        self.protocol_version = self.server.protocol

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        server.bodies.append(body)
        server.peers.add(self.client_address)
        step = server.next_step(body)
        if step.get("hang"):
            server.stopping.wait(30)
            return
        media_type, text = server.answer(step, self.path, body)
        self.send_response(step.get("status", 200))
        self.send_header("Content-Type", media_type)
        self.send_header("Retry-After-Ms", "1")
        if server.protocol == "HTTP/1.1":
            self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    """It answers with each step of `script`, in OpenAI's form or Anthropic's, as the path asks."""

    protocol = "HTTP/1.0"  # With 1.1, a connection stays open for the next request.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.bodies, self.peers, self.stopping = [], [], set(), threading.Event()
        self.rule = lambda body: {"text": "fine"}  # Gives the step once the script has run out.
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def next_step(self, body):
        step = self.script.pop(0) if self.script else self.rule(body)
        if step.get("hang"):  # The SDK's retries meet it too.
            self.script.insert(0, step)
        return step

    def answer(self, step, path, body):
        """The media type and the text of the response."""
        answer = step.get("body")
        if answer is None:
            write = anthropic_answer if path.endswith("/messages") else openai_answer
            tokens = step.get("tokens", ())
            answer = write(step["text"], step.get("reason", "stop"), body.get("stream"), *tokens)
        if isinstance(answer, str):
            return "text/event-stream", answer
        return "application/json", json.dumps(answer)

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

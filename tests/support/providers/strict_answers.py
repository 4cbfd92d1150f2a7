"""An answer as each provider writes it: the whole body, and the events of a stream.

Each function takes the request's body and a `Say` whose calls have ids and JSON text.
"""

import json

from tests.support.providers.strict_rules import claude_signature, sign

READ, WRITTEN = 7, 2


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def chat(body, say, provider="openai"):
    """Gemini streams no `index`, signs in a delta of its own, and says "stop" despite calls."""
    message, deltas = {"role": "assistant", "content": say.text or None}, [{"role": "assistant"}]
    if provider == "deepseek":
        message["reasoning_content"] = sign(body["model"], "reasoning")
        deltas += [{"reasoning_content": piece} for piece in halves(message["reasoning_content"])]
    deltas += [{"content": piece} for piece in halves(say.text)]
    for index, call in enumerate(say.calls):
        function = {"name": call.name, "arguments": call.arguments}
        whole = {"id": call.id, "type": "function", "function": function}
        if provider == "gemini":
            signature = {"google": {"thought_signature": sign(body["model"], call.name)}}
            signed = {"extra_content": signature} if index == 0 else {}
            parts, whole = [whole, signed] if signed else [whole], whole | signed
        else:
            parts = [whole | {"index": index, "function": {"name": call.name, "arguments": ""}}]
            parts += [
                {"index": index, "function": {"arguments": p}} for p in halves(call.arguments)
            ]
        message.setdefault("tool_calls", []).append(whole)
        deltas += [{"tool_calls": [part]} for part in parts]
    called = say.calls and provider != "gemini"
    end = {
        "index": 0,
        "finish_reason": "length" if say.cut_off else "tool_calls" if called else "stop",
    }
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": usage}]
    return {"choices": [end | {"message": message}], "usage": usage}, events


def responses(body, say):
    answer, output, events = sign(body, repr(say))[:12], [], []

    def add(prefix, item, delta=None, text=""):
        place = {"output_index": len(output)}
        output.append(item := {"id": f"{prefix}_{answer}_{len(output)}", **item})
        events.append({"type": "response.output_item.added", "item": dict(item), **place})
        if prefix == "rs":
            item["encrypted_content"] = sign(body["model"], item["id"])
        events.extend(
            {"type": f"response.{delta}.delta", "delta": p, **place} for p in halves(text)
        )
        events.append({"type": "response.output_item.done", "item": item, **place})

    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": "incomplete"}
    add("rs", reasoning)
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        phase = "commentary" if say.calls else "final_answer"
        message = {"type": "message", "role": "assistant", "phase": phase, "content": content}
        add("msg", message, "output_text", say.text)
    for call in say.calls:
        if say.interleaved and len(output) > 1:
            add("rs", reasoning)
        fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        add("fc", {"type": "function_call", **fields}, "function_call_arguments", call.arguments)
    whole = {
        "status": "incomplete" if say.cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if say.cut_off else None,
        "output": output,
        "usage": {"input_tokens": READ, "output_tokens": WRITTEN},
    }
    return whole, [*events, {"type": f"response.{whole['status']}", "response": whole}]


def anthropic(body, say):
    usage = {"input_tokens": READ, "output_tokens": WRITTEN}
    blocks, events = [], [{"type": "message_start", "message": {"usage": usage}}]

    def add(block, empty, deltas=()):
        place = {"index": len(blocks)}
        events.append({"type": "content_block_start", "content_block": block | empty, **place})
        for kind, name, text in deltas:
            pieces = [{"type": f"{kind}_delta", name: piece} for piece in halves(text)]
            events.extend({"type": "content_block_delta", "delta": d, **place} for d in pieces)
        events.append({"type": "content_block_stop", **place})
        blocks.append(block)

    def signature():
        return claude_signature(body, body["messages"], blocks)

    thinking = {"thinking": "Hm.", "signature": signature()}
    deltas = [(name, name, text) for name, text in thinking.items()]
    add({"type": "thinking", **thinking}, dict.fromkeys(thinking, ""), deltas)
    if say.text:
        add({"type": "text", "text": say.text}, {"text": ""}, [("text", "text", say.text)])
    for call in say.calls:
        if say.interleaved and len(blocks) > 1:
            add({"type": "redacted_thinking", "data": signature()}, {})
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": parsed(call)}
        text = "" if call.arguments == "{}" else call.arguments
        add(block, {"input": {}}, [("input_json", "partial_json", text)])
    end = {"stop_reason": "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn"}
    events += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return {"type": "message", "content": blocks, "usage": usage, **end}, events


def parsed(call):
    try:
        return json.loads(call.arguments)
    except ValueError:
        return {}

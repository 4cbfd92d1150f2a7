"""The rules that providers document for a request, as one checker for each. See `strict`."""

import base64
import hashlib
import json
import re
import struct
from dataclasses import dataclass, field

MB = 1_000_000
NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
PHOTOS = {"image/png", "image/jpeg", "image/webp"}
PDF = "application/pdf"
SKIP = "skip_thought_signature_validator"
THINKING = ("thinking", "redacted_thinking")


class InvalidRequestError(AssertionError):
    """A provider would answer with status 400."""


@dataclass
class Seen:
    """A valid request, in the same terms for every provider.

    `history` has ("user", text), ("assistant", text), ("call", name, arguments), ("result", text)
    and ("file", media type or URL). `reasoning` counts the signed parts that came back.
    """

    body: dict
    system: str | None = None
    tools: list = field(default_factory=list)
    schema: dict | None = None
    history: list = field(default_factory=list)
    reasoning: int = 0

    @property
    def results(self):
        """The texts of the results since the last call, unless the user has spoken since."""
        found = []
        for kind, text, *_ in reversed(self.history):
            if kind == "result":
                found.insert(0, text)
            elif kind != "file":
                break
        return found

    @property
    def files(self):
        return [event[1] for event in self.history if event[0] == "file"]


def sign(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def require(holds, rule, *shown):
    if not holds:
        raise InvalidRequestError(f"{rule} {repr(shown)[:300] if shown else ''}")


def _fields(value, allowed):
    require(not value.keys() - set(allowed.split()), "unknown fields", list(value))


def _text(text):
    require(isinstance(text, str) and text.strip(), "text must not be blank", text)
    require("\0" not in text, "text must not hold NUL")
    return text


def _parts(content, kind="text"):
    require(content, "content must not be empty")
    return [{"type": kind, "text": content}] if isinstance(content, str) else content


def _call(seen, ids, pattern, call_id, name, arguments):
    require(re.fullmatch(pattern, call_id), "bad call id", call_id)
    require(call_id not in ids, "call ids must be unique", call_id)
    require(re.fullmatch(NAME, name), "bad name of a call", name)
    require(isinstance(arguments, dict), "arguments must be an object", arguments)
    ids.add(call_id)
    seen.history.append(("call", name, arguments))


def _tool(seen, name, schema, gemini=False):
    require(re.fullmatch(NAME, name) and name not in seen.tools, "bad name of a tool", name)
    require(schema.get("type") == "object" and "properties" in schema, "root must be an object")
    banned = schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    require(not banned, "not allowed at a schema's root", banned)
    parts = [schema]
    for part in parts:  # It grows as it is walked.
        require(isinstance(part, dict), "a schema must be an object", part)
        require(part.get("type") != "array" or "items" in part, "an array needs items", part)
        if "$ref" in part:
            target = part["$ref"].removeprefix("#/$defs/")
            require(target in schema.get("$defs", ()), "dangling reference", part)
        if gemini:
            odd = part.keys() & {"$schema", "exclusiveMinimum", "exclusiveMaximum", "const"}
            require(not odd and not isinstance(part.get("type"), list), "unknown keyword", part)
            require(set(part.get("required", ())) <= set(part.get("properties", ())), "required")
        parts += [*part.get("properties", {}).values(), *part.get("$defs", {}).values()]
        parts += [*part.get("anyOf", ()), *part.get("oneOf", ()), *part.get("allOf", ())]
        parts += [part["items"]] if "items" in part else []
    seen.tools.append(name)


def _file(seen, url, types, most=50 * MB):
    """Returns its bytes, or b"" if the provider is to fetch it."""
    if url.startswith(("http://", "https://")):
        seen.history.append(("file", url))
        return b""
    media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
    require(media_type in types, "unsupported media type", media_type)
    require(0 < len(encoded) <= most, "the file is empty or too big", len(encoded))
    data = base64.b64decode(encoded, validate=True)
    require(media_type == "image/png" or not data.startswith(b"\x89PNG"), "wrong media type")
    seen.history.append(("file", media_type))
    return data


def _inline_pdf(seen, file):
    require(file["filename"].lower().endswith(".pdf"), "a PDF needs its name")
    require(file["file_data"].startswith("data:"), "file_data must be a data URL")
    _file(seen, file["file_data"], {PDF})


def check_chat(body, provider="openai"):
    """`provider` is "openai", "gemini" or "deepseek"."""
    seen, gemini = Seen(body), provider == "gemini"
    seen.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    require(body.get("tools") != [], "tools must not be empty")
    for tool in body.get("tools", ()):
        _fields(tool["function"], "name description parameters strict")
        _tool(seen, tool["function"]["name"], tool["function"]["parameters"], gemini)
    messages = list(body["messages"])
    if messages[0]["role"] == "system":
        seen.system = _text(messages.pop(0)["content"])
    ids, unanswered, before = set(), [], None
    for message in messages:
        role = message["role"]
        require(role == "tool" or not unanswered, "calls must be followed by results", unanswered)
        require(role == "tool" or role != before, "roles must alternate", role)
        if role == "tool":
            _fields(message, "role tool_call_id content" + " name" * gemini)
            require(unanswered, "a result must follow its call")
            call = unanswered.pop(0)
            require(message["tool_call_id"] == call["id"], "results must be in the calls' order")
            require(not gemini or message.get("name") == call["function"]["name"], "needs a name")
            seen.history.append(("result", _text(message["content"])))
        elif role == "user":
            _fields(message, "role content")
            for part in _parts(message["content"]):
                _chat_part(seen, part, gemini)
        else:
            require(role == "assistant" and before, "an answer must follow a message or results")
            unanswered = _chat_answer(seen, message, ids, provider)
        before = role
    require(not unanswered and before in ("user", "tool"), "must end with a message or results")
    require(len(seen.files) <= 1500, "too many images")
    return seen


def _chat_part(seen, part, gemini):
    if part["type"] == "text":
        seen.history.append(("user", _text(part["text"])))
    elif part["type"] == "image_url" and gemini:
        _file(seen, part["image_url"]["url"], PHOTOS | {"image/heic", "image/heif"}, 7 * MB)
    elif part["type"] == "image_url":
        _file(seen, part["image_url"]["url"], PHOTOS | {"image/gif"}, 512 * MB)
    else:
        require(part["type"] == "file" and not gemini, "unknown part", part["type"])
        _inline_pdf(seen, part["file"])


def _chat_answer(seen, message, ids, provider):
    model, calls = seen.body["model"], message.get("tool_calls", [])
    _fields(message, "role content tool_calls" + " reasoning_content" * (provider == "deepseek"))
    require(calls or "tool_calls" not in message, "tool_calls must not be empty")
    if message["content"] is not None or not calls:
        seen.history.append(("assistant", _text(message["content"])))
    if provider == "deepseek" and calls:
        reasoning = message.get("reasoning_content")
        require(reasoning is not None, "The reasoning_content must be passed back.")
        require(reasoning in ("", sign(model, "reasoning")), "not its own reasoning_content")
        seen.reasoning += bool(reasoning)
    for call in calls:
        _fields(call, "id type function" + " extra_content" * (provider == "gemini"))
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        _call(
            seen, ids, ".{1,64}" if provider == "gemini" else ".{1,40}", call["id"], name, arguments
        )
        signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        if provider == "gemini" and call is calls[0]:
            require(signature, "Function call is missing a thought_signature.")
        require(signature in (None, SKIP, sign(model, name)), "Corrupted thought signature.")
        seen.reasoning += signature not in (None, SKIP)
    return list(calls)


def check_responses(body):
    seen = Seen(body, schema=body.get("text", {}).get("format", {}).get("schema"))
    require(body.get("store") is False, "store must be false")
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
    for tool in body.get("tools", ()):
        _fields(tool, "type name description parameters strict")
        require(tool.get("strict") is False, "a tool is strict unless it says otherwise")
        _tool(seen, tool["name"], tool["parameters"])
    items = list(body["input"])
    if items[0].get("role") == "system":
        seen.system = _text(items.pop(0)["content"])
    ids, unanswered = set(), []
    for item, after in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if "id" in item:  # The mock's ids are "<kind>_<answer>_<place in the answer>".
            require(item["id"] not in ids, "Duplicate item found.", item["id"])
            _, answer, place = item["id"].split("_")
            require(place == "0" or f"rs_{answer}_0" in ids, "an item without its reasoning item")
            ids.add(item["id"])
        if kind == "reasoning":
            _fields(item, "type id summary encrypted_content content")
            valid = item.get("encrypted_content") == sign(body["model"], item["id"])
            require(valid and "summary" in item, "The encrypted content could not be verified.")
            follows = after.get("id", "").endswith(f"_{answer}_{int(place) + 1}")
            require(follows, "a reasoning item without its required following item")
            seen.reasoning += 1
        elif kind == "function_call":
            _fields(item, "type id call_id name arguments")
            _call(
                seen, ids, ".{1,64}", item["call_id"], item["name"], json.loads(item["arguments"])
            )
            unanswered.append(item["call_id"])
        elif kind == "function_call_output":
            _fields(item, "type call_id output")
            require(item["call_id"] in unanswered, "No tool call found for an output.")
            unanswered.remove(item["call_id"])
            _responses_content(seen, "result", item["output"])
        else:
            require(not unanswered, "No tool output found for a call.", unanswered)
            require(kind == "message" and item["role"] in ("user", "assistant"), "unknown item")
            _responses_content(seen, item["role"], item["content"])
    require(not unanswered, "No tool output found for a call.", unanswered)
    require(seen.history[-1][0] != "assistant", "must end with a message or results")
    require(len(seen.files) <= 1500, "too many images")
    return seen


def _responses_content(seen, role, content):
    text = "output_text" if role == "assistant" else "input_text"
    parts = _parts(content, text)
    texts = [_text(part["text"]) for part in parts if part["type"] == text]
    if texts or role == "result":
        seen.history.append((role, "\n".join(texts)))
    for part in parts:
        if part["type"] == "input_image":
            require(part.get("detail"), "an image needs its detail")
            _file(seen, part["image_url"], PHOTOS | {"image/gif"}, 512 * MB)
        elif part["type"] == "input_file" and "file_url" in part:
            _file(seen, part["file_url"], ())
        elif part["type"] == "input_file":
            _inline_pdf(seen, part)
        else:
            require(part["type"] == text, "unknown part", part["type"])


def claude_signature(body, messages, blocks):
    """That of a thinking block that comes after these messages, and these blocks of its own."""
    return sign(body["model"], body.get("system"), body.get("tools"), messages, blocks)


def check_anthropic(body):
    seen = Seen(body, system=_text(body["system"]) if "system" in body else None)
    seen.schema = body.get("output_config", {}).get("format", {}).get("schema")
    require(len(json.dumps(body)) <= 32 * MB, "the body is over its size")
    for tool in body.get("tools", ()):
        _fields(tool, "name description input_schema strict cache_control")
        _tool(seen, tool["name"], tool["input_schema"])
        for key in tool["input_schema"]["properties"]:
            require(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key), "bad property key", key)
    ids, unanswered, sides, messages = set(), [], [], body["messages"]
    require(len(messages) % 2, "must end with a user message")
    for number, message in enumerate(messages):
        _fields(message, "role content")
        require(message["role"] == ("user", "assistant")[number % 2], "roles must alternate")
        blocks = _parts(message["content"])
        if message["role"] == "assistant":
            unanswered = _claude_answer(seen, messages[:number], blocks, ids)
            continue
        results, rest = blocks[: len(unanswered)], blocks[len(unanswered) :]
        answered = [block.get("tool_use_id") for block in results]
        require(answered == unanswered, "results must come first in the next message", unanswered)
        for result in results:
            _fields(result, "type tool_use_id content is_error cache_control")
            _claude_content(seen, "result", _parts(result["content"]), sides)
        _claude_content(seen, "user", rest, sides)
    require(len(sides) <= 100, "too many images")
    require(max(sides, default=0) <= (2000 if len(sides) > 20 else 8000), "too many pixels")
    return seen


def _claude_answer(seen, earlier, blocks, ids):
    calls = []
    for place, block in enumerate(blocks):
        if block["type"] in THINKING:
            signature = block.get("signature", block.get("data"))
            valid = signature == claude_signature(seen.body, earlier, blocks[:place])
            require(valid and block.get("thinking", "Hm.") == "Hm.", "Invalid thinking signature.")
            require(block is not blocks[-1], "a message must not end with thinking")
            seen.reasoning += 1
        elif block["type"] == "tool_use":
            _fields(block, "type id name input cache_control")
            _call(seen, ids, "[A-Za-z0-9_-]+", block["id"], block["name"], block["input"])
            calls.append(block["id"])
        else:
            require(not calls, "no text may follow a call")
            seen.history.append(("assistant", _text(block["text"])))
    return calls


def _claude_content(seen, role, blocks, sides):
    texts = [_text(block["text"]) for block in blocks if block["type"] == "text"]
    if texts or role == "result":
        seen.history.append((role, "\n".join(texts)))
    for block in blocks:
        require(block["type"] in ("text", "image", "document"), "unexpected block", block["type"])
        if source := block.get("source"):
            url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
            if block["type"] == "document":
                _file(seen, url, {PDF})
                continue
            data = _file(seen, url, PHOTOS | {"image/gif"}, 10 * MB)
            sides.append(max(struct.unpack_from(">II", data, 16)) if data[12:16] == b"IHDR" else 0)

// The two requests that the page makes of `chat_app`, which is mounted at chat/.
const SILENCE_MS = 60_000;  // A server that sends nothing for this long is given up.
export const RETRY_MS = 2000;

// Tells `onNews` of the history and of each change to it, and `onOnline` whether the server answers.
export function follow(thread, onNews, onOnline) {
  const source = new EventSource(`chat/messages?thread=${thread}`);
  let wasOpen = false;
  source.onopen = () => onOnline(wasOpen = true);
  source.onmessage = (event) => onNews(JSON.parse(event.data));
  source.onerror = () => {  // Each response ends after a while, and the browser then asks again.
    onOnline(wasOpen);
    wasOpen = false;
    if (source.readyState !== EventSource.CLOSED) return;
    // It does not after a refusal. The cookie may have run out, and the page's address sets another.
    setTimeout(() => fetch(location.href).catch(() => {}).then(() => follow(thread, onNews, onOnline)), RETRY_MS);
  };
}

// Sends one message, and tells `onText` of the answer while it is written.
// Returns the {code, text} of a refusal or a failure. Throws if the server has not answered to the end.
export async function post(thread, {id, text, attachments, choice, seen}, onText) {
  const files = attachments.map(({media_type, name, url}) => ({type: "file", mediaType: media_type, filename: name, url}));
  const messages = [
    // With the last message that its sender had seen, it cannot pass for the answer to a later question.
    {id: seen.id, role: "assistant", parts: [{type: "text", text: seen.text, providerMetadata: {autograms: {id: seen.id}}}]},
    {id, role: "user", parts: [{type: "text", text}, ...files]},
  ];
  const body = JSON.stringify({id: thread, trigger: "submit-message", messages, choice});
  const abort = new AbortController(), watch = () => setTimeout(() => abort.abort(), SILENCE_MS);
  let timer = watch(), code;
  try {
    const response = await fetch("chat/ai-sdk", {method: "POST", headers: {"Content-Type": "application/json"}, body, signal: abort.signal});
    for await (const line of lines(response)) {
      clearTimeout(timer);
      timer = watch();
      const event = line.startsWith("data: {") ? JSON.parse(line.slice(6)) : {};
      if (event.type === "text-delta") onText(event.id, event.delta);
      if (event.type === "data-error") code = event.data.code;
      if (event.type === "error") return {code, text: event.errorText};
      if (event.type === "finish") return;
    }
    throw new Error("The answer was cut off.");
  } finally {
    clearTimeout(timer);
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const whole = (rest + part.value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}

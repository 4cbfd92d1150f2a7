// The chat of the booking page and of the shop. It talks to the routes in routes.py.
import {element, randomId, showMessages} from "./elements.js";

const SILENCE_MS = 60_000;  // A server that sends nothing for this long is given up.
const POLL_MS = 1000;
const PHOTO_TYPES = ["image/gif", "image/jpeg", "image/png", "image/webp"];
const PHOTO_BYTES = 5_000_000;

const MARKUP = `
  <div id="history" tabindex="0">
    <div id="log" class="messages" role="log" aria-live="off"></div>
    <div id="unsent" class="messages" aria-hidden="true"></div>
  </div>
  <div id="status" role="status"></div>
  <div id="notice" role="alert"></div>
  <button id="retry" hidden>Try again</button>
  <div id="buttons"></div>
  <form>
    <input id="text" aria-label="Message" maxlength="2000" autocomplete="off">
    <input id="file" type="file" accept="${PHOTO_TYPES}" hidden>
    <button id="photo" type="button" hidden>Photo</button>
    <button>Send</button>
  </form>`;

const $ = (id) => document.getElementById(id);
let options, state, unanswered, isSending = false, sends = 0;

// `onState` is told of each new state. With `live`, the bot may speak unasked: the page then asks for
// news every second, and takes typed text as an answer to whatever the newest question is.
export function startChat({onState, live = false, photos = false}) {
  options = {onState, live};
  document.querySelector("main").insertAdjacentHTML("beforeend", MARKUP);
  $("text").focus();
  $("photo").hidden = !photos;
  $("photo").onclick = () => $("file").click();
  $("file").onchange = sendPhoto;
  onPress($("retry"), () => deliver(unanswered));
  document.forms[0].onsubmit = (event) => {
    event.preventDefault();
    send($("text").value, "typed");
  };
  new ResizeObserver(scrollDown).observe($("history"));
  poll();
}

// A press leaves the draft and the focus in the text box.
function onPress(button, action) {
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = (event) => {
    if (document.activeElement === button) $("text").focus();
    if (event.detail < 2) action();  // A double click's second may land on the next question's button.
  };
}

function render(next) {
  const before = state;
  state = next;
  if (String(state.buttons) !== String(before?.buttons)) {
    $("buttons").replaceChildren(...state.buttons.map((label) => {
      const button = element("button", label);
      onPress(button, () => send(label, "pressed"));
      return button;
    }));
  }
  const hasArrived = ({role, content}) => role === "user" && content === unanswered.text;
  if (unanswered && state.messages.slice(unanswered.after).some(hasArrived)) {  // Only its answer was lost.
    if ($("text").value === unanswered.text) $("text").value = "";
    [unanswered, $("notice").textContent, $("retry").hidden] = [undefined, "", true];
  }
  options.onState(state);
  if (showMessages($("log"), state.messages)) scrollDown();
  if (!before) setTimeout(() => $("log").setAttribute("aria-live", "polite"), 500);
}

function scrollDown() {
  $("history").scrollTop = $("history").scrollHeight;
}

async function poll() {
  const sendsBefore = sends;
  const isCurrent = () => !isSending && sends === sendsBefore;  // A message's own answer is newer.
  try {
    if (isCurrent()) {
      if (!state) $("status").textContent ||= "Connecting…";
      const response = await fetch(`state?seen=${state?.version ?? ""}`, {signal: AbortSignal.timeout(SILENCE_MS)});
      if (!response.ok) throw new Error(response.statusText);
      const next = response.status === 204 ? state : await response.json();
      if (isCurrent()) {
        $("status").textContent = "";
        if (next !== state) render(next);
      }
    }
  } catch {
    if (isCurrent()) $("status").textContent = "The server does not answer. Trying again…";
  }
  if (options.live || !state) setTimeout(poll, POLL_MS);
}

function sendPhoto() {
  const [file] = $("file").files, reader = new FileReader();
  $("file").value = "";
  if (!file) return;
  if (!PHOTO_TYPES.includes(file.type) || !file.size || file.size > PHOTO_BYTES) {
    $("notice").textContent = "Choose a JPEG, PNG, WebP or GIF photo of at most 5 MB.";
    return;
  }
  reader.onload = () => {
    if (isSending) $("notice").textContent = "Wait for the answer, and then choose the photo again.";
    send(`(Photo: ${file.name})`, "photo", {media_type: file.type, data: reader.result.split(",")[1]});
  };
  reader.readAsDataURL(file);
}

// `how` is "typed", "pressed" or "photo".
function send(text, how, photo) {
  if (isSending || !state || !text.trim()) return;
  const isRetry = !photo && unanswered?.text === text;  // With the same id, it is answered once.
  const turn = options.live && how !== "pressed" ? null : state.turn;
  if (how === "typed") $("text").value = "";
  deliver(isRetry ? {...unanswered, how} : {text, how, photo, turn, id: randomId(), after: state.messages.length});
}

async function deliver(message) {
  if (isSending) return;
  const {text, how} = unanswered = message;
  [isSending, sends] = [true, sends + 1];
  if (how === "typed" && $("text").value === text) $("text").value = "";
  $("retry").hidden = true;
  $("notice").textContent = "";
  $("status").textContent = "Waiting for the answer…";
  $("unsent").append(element("p", text, "user"));
  scrollDown();
  const last = await post(message).catch(() => ({error: true}));
  $("unsent").replaceChildren();
  $("status").textContent = "";
  isSending = false;
  if (last.state) unanswered = undefined;
  if (last.stale || !last.state) {
    const isRestored = how === "typed" && !$("text").value;  // Never over a newer draft.
    if (isRestored) $("text").value = text;
    const what = how === "pressed" ? `Your press of “${text}”` : isRestored ? "Your message" : `“${text}”`;
    $("notice").textContent = last.stale
      ? `The conversation had moved on. ${what} was ignored.`
      : `${what} got no answer. Send it again.`;
    $("retry").hidden = !unanswered;
  }
  if (last.state) render(last.state);
}

// Shows the answer while it is written, and returns the response's last line.
async function post({text, id, turn, photo}) {
  const abort = new AbortController();
  let timer, answer, last = {};
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => abort.abort(), SILENCE_MS);
  };
  try {
    heard();
    const body = JSON.stringify({text: text.toWellFormed(), id, turn, photo});
    const headers = {"Content-Type": "application/json"};
    const response = await fetch("message", {method: "POST", headers, body, signal: abort.signal});
    if (response.status === 401) return {stale: true, state: await (await fetch("state", {signal: abort.signal})).json()};
    for await (last of lines(response)) {
      heard();
      if (!last.text) continue;
      (answer ??= $("unsent").appendChild(element("p", "", "assistant"))).textContent += last.text;
      scrollDown();
    }
    return last;
  } finally {
    clearTimeout(timer);
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const whole = (rest + part.value).split("\n");
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

// The chat of the booking page and of the shop.
import {button, randomId, showMessages} from "./elements.js";
import {openOutbox} from "./outbox.js";
import {follow, post, RETRY_MS} from "./protocol.js";

const PHOTO_TYPES = ["image/gif", "image/jpeg", "image/png", "image/webp"];
const PHOTO_BYTES = 5_000_000;
const MARKUP = `
  <div id="history" tabindex="0">
    <div id="log" class="messages" role="log" aria-live="off"></div>
    <div id="unsent" class="messages"></div>
  </div>
  <div id="status" role="status">Connecting…</div>
  <div id="notice" role="alert"></div>
  <div id="buttons"></div>
  <form>
    <input id="text" aria-label="Message" maxlength="2000" autocomplete="off">
    <input id="file" type="file" accept="${PHOTO_TYPES}" hidden>
    <button id="photo" type="button" disabled>Photo</button>
    <button disabled>Send</button>
  </form>`;

const $ = (id) => document.getElementById(id);
let thread, outbox;
let history = [], choices = [];  // As the server has told them.
let queue = [];  // The messages that have no answer yet, which go one at a time.
const drafts = new Map();  // By id, what has been sent and answered, to show until `history` has it.
let isSending = false, trouble;  // The trouble is "offline", which mends itself, or "failed".

// `onState` is told of what the server's `state=` returns.
export async function startChat({onState, photos = false, ...options}) {
  document.querySelector("main").insertAdjacentHTML("beforeend", MARKUP);
  $("text").focus();
  $("photo").hidden = !photos;
  $("photo").onclick = () => $("file").click();
  $("file").onchange = sendPhoto;
  document.forms[0].onsubmit = (event) => {
    event.preventDefault();
    if ($("text").value.trim()) send({text: $("text").value.toWellFormed()});
    $("text").value = "";
  };
  new ResizeObserver(scrollDown).observe($("history"));

  thread = options.thread;
  outbox = openOutbox(thread);
  queue = await outbox.all();
  follow(thread, (news) => {
    history = news.reset ? news.messages : [...history, ...news.messages];
    choices = news.choices;
    if (news.reset) drafts.clear();
    onState(news.state);
    for (const control of document.forms[0]) control.disabled = false;
    setTimeout(() => $("log").ariaLive = "polite", 500);  // The old messages are not read out.
    render();
  }, (isOnline) => $("status").textContent = isOnline ? "" : "The server does not answer. Trying again…");
  setInterval(() => trouble === "offline" && flush(), RETRY_MS);
  flush();
}

function send({text = "", attachments = [], choice}) {
  const seen = history.findLast(({role}) => role === "bot");
  const message = {id: randomId(), role: "user", text, attachments, choice, seen};
  queue.push(message);
  outbox.add(message);
  $("notice").textContent = "";
  flush();
  scrollDown();
}

async function sendPhoto() {
  const [file] = $("file").files, reader = new FileReader();
  $("file").value = "";
  if (!file) return;
  const fits = PHOTO_TYPES.includes(file.type) && file.size <= PHOTO_BYTES;
  if (fits && await createImageBitmap(file).catch(() => false)) {
    reader.onload = () => send({attachments: [{media_type: file.type, name: file.name, url: reader.result}]});
    reader.readAsDataURL(file);
  } else {
    $("notice").textContent = `“${file.name}” was not sent. Choose a JPEG, PNG, WebP or GIF photo of at most 5 MB.`;
  }
}

// A message keeps its id, so it is answered once however often it is sent.
async function flush() {
  render();
  if (isSending || !queue.length) return;
  const [message] = queue, ids = new Set([message.id]);
  drafts.set(message.id, message);
  isSending = true;
  const error = await post(thread, message, (id, text) => {
    drafts.set(id, {id, role: "bot", text: (ids.has(id) && drafts.get(id)?.text || "") + text});
    ids.add(id);
    trouble = undefined;
    render();
  }).catch(() => ({code: "offline"}));
  isSending = false;
  if (error) for (const id of ids) drafts.delete(id);
  if (!queue.includes(message)) return flush();  // It was discarded meanwhile.

  if (error?.code === "offline" || error?.code === "failed") {
    trouble = error.code;
    if (error.text) $("notice").textContent = error.text;
    return render();
  }
  if (error) {
    if (!message.choice) $("text").value ||= message.text;  // Never over a newer draft.
    $("notice").textContent += `“${message.text || message.attachments[0].name}” was ignored. ${error.text}\n`;
  }
  drop(message);
}

function drop(message) {
  queue = queue.filter((one) => one !== message);
  outbox.remove(message.id);
  trouble = undefined;
  flush();
}

function goOn(discarded) {
  [trouble, $("notice").textContent] = [undefined, ""];
  discarded ? drop(discarded) : flush();
}

function render() {
  const known = new Set(history.map(({id}) => id));
  const unsent = new Map([...drafts, ...queue.map((one) => [one.id, one])].filter(([id]) => !known.has(id)));
  const changes = [showMessages($("log"), history), showMessages($("unsent"), [...unsent.values()])];
  for (const one of $("unsent").children) one.dataset.note = trouble && queue.some(({id}) => id === one.dataset.id) ? "Not sent" : "";

  if (trouble && queue.length) {
    offer(queue[0].id, [["Try again", () => goOn()], ["Discard", () => goOn(queue[0])]]);
  } else {
    const open = queue.length || unsent.size ? [] : choices;
    offer(open[0]?.token, open.map(({label, token}) => [label, () => send({text: label, choice: token})]));
  }
  if (changes.includes(true)) scrollDown();
}

function offer(key = "", actions) {
  if ($("buttons").dataset.key === key) return;
  if ($("buttons").contains(document.activeElement)) $("text").focus();
  $("buttons").dataset.key = key;
  $("buttons").replaceChildren(...actions.map(([label, action]) => button(label, action)));
}

function scrollDown() {
  $("history").scrollTop = $("history").scrollHeight;
}

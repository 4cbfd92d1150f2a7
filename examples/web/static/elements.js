const SETTLE_MS = 700;

// Text only ever enters a page through textContent, so markup in it stays text.
export function element(tag, textContent = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent, className});
}

// A button that has only just appeared takes no tap, as that tap was meant for the one before it.
export function button(label, action) {
  const button = Object.assign(element("button", label), {ariaDisabled: "true"});
  setTimeout(() => button.ariaDisabled = null, SETTLE_MS);
  button.onmousedown = (event) => event.preventDefault();  // The focus stays in the text box.
  button.onclick = () => button.ariaDisabled || action();
  return button;
}

export function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

function bubble({role, text, attachments = []}) {
  const bubble = element("p", text, role);
  for (const {url, name} of attachments) bubble.append(Object.assign(element("img"), {src: url, alt: name ?? "A photo"}));
  return bubble;
}

// Leaves alone the messages that are there already, so a screen reader hears only the new ones.
// Returns whether there were any.
export function showMessages(log, messages) {
  const shown = [...log.children];
  const first = messages.findIndex(({id, text}, i) => shown[i]?.dataset.id !== id || shown[i].textContent !== text);
  const kept = first < 0 ? messages.length : first;
  for (const old of shown.slice(kept)) old.remove();
  for (const message of messages.slice(kept)) log.appendChild(bubble(message)).dataset.id = message.id;
  return first >= 0;
}

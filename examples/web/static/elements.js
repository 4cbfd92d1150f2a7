// Text only ever enters a page through textContent, so markup in it stays text.
export function element(tag, textContent = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent, className});
}

export function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

// Leaves alone the messages that are there already, so a screen reader hears only the new ones.
// Returns whether there were any.
export function showMessages(log, messages) {
  const shown = [...log.children];
  const differs = ({role, content}, i) => shown[i]?.className !== role || shown[i].textContent !== content;
  const first = messages.findIndex(differs), kept = first < 0 ? messages.length : first;
  for (const old of shown.slice(kept)) old.remove();
  for (const {role, content} of messages.slice(kept)) log.append(element("p", content, role));
  return first >= 0;
}

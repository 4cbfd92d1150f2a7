// Runs before each page. `runs` gets the events that the page has read from each of its POSTs.
window.runs = [];

const realFetch = window.fetch;
window.fetch = async (url, options) => {
  if (options?.method !== "POST") return realFetch(url, options);
  const run = { request: JSON.parse(options.body), text: "" };
  runs.push(run);
  const response = await realFetch(url, options);
  const decoder = new TextDecoder();
  const recorder = new TransformStream({
    transform(bytes, controller) {
      run.text += decoder.decode(bytes, { stream: true });
      controller.enqueue(bytes);
    },
  });
  return new Response(response.body.pipeThrough(recorder), response);
};

// Without `?following`, a page gets its history once. Then the stored history cannot put
// right what a run has left on the screen.
window.EventSource = class extends EventSource {
  constructor(url) {
    super(url);
    this.addEventListener("message", () => {
      window.loaded = true;
      if (location.search !== "?following") this.close();
    });
  }
};

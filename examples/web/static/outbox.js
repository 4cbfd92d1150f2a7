// Keeps unsent messages over a reload. Photos are too large for localStorage, so this is IndexedDB.
// In a browser that refuses to store them, they last as long as the page.
const done = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

export function openOutbox(name) {
  const database = (async () => {
    const request = indexedDB.open(name);
    request.onupgradeneeded = () => request.result.createObjectStore("unsent", {autoIncrement: true}).createIndex("id", "id");
    return done(request);
  })();
  const use = (action) => database
    .then((opened) => action(opened.transaction("unsent", "readwrite").objectStore("unsent")))
    .catch(() => []);
  return {
    all: () => use((store) => done(store.getAll())),
    add: (message) => use((store) => done(store.add(message))),
    remove: (id) => use(async (store) => store.delete(await done(store.index("id").getKey(id)))),
  };
}

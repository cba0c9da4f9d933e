// Refreshes the elements marked data-live. Every command works without scripts.
const TIMEOUT_MS = 8000;
const unreachableNotice = document.getElementById("unreachable");
let lastResponseAt = Date.now();

// Makes `current` equal to `updated` with minimal changes, which keeps clicks, focus and playback.
function patchNode(current, updated) {
  if (current.isEqualNode(updated)) return;
  if (current.nodeName !== updated.nodeName || current.nodeType !== Node.ELEMENT_NODE) {
    return current.replaceWith(updated);
  }
  for (const name of current.getAttributeNames()) {
    if (!updated.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  const currentChildren = [...current.childNodes];
  const updatedChildren = [...updated.childNodes];
  updatedChildren.forEach((node, i) =>
    i < currentChildren.length ? patchNode(currentChildren[i], node) : current.append(node),
  );
  currentChildren.slice(updatedChildren.length).forEach((node) => node.remove());
}

// Shows why the view is out of date, or hides the notice if `reason` is empty.
function setStaleReason(reason) {
  unreachableNotice.querySelector("span").textContent = reason;
  unreachableNotice.hidden = !reason;
}

async function refreshFragments(path) {
  let response, page;
  try {
    // By origin, since fetch refuses an address that holds a password.
    const address = new URL(path, location.origin);
    response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // A duration, since the browser's time zone may differ from the gateway's.
    const seconds = Math.round((Date.now() - lastResponseAt) / 1000);
    const duration = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    return setStaleReason(`The gateway has not answered for ${duration}.`);
  }
  lastResponseAt = Date.now();
  if (!response.ok) {
    const message = (page.getElementById("error-message") ?? page.body).textContent;
    return setStaleReason(`The answer was ${response.status}: ${message.slice(0, 300)}`);
  }
  for (const updated of page.querySelectorAll("[data-live]")) {
    const current = document.getElementById(updated.id);
    if (current) patchNode(current, updated);
  }
  setStaleReason("");
}

for (const { dataset } of document.querySelectorAll("[data-refresh-seconds]")) {
  const path = dataset.refreshPath ?? location.pathname + location.search;
  const scheduleRefresh = () => setTimeout(refreshIfVisible, 1000 * dataset.refreshSeconds);
  const refreshIfVisible = () =>
    document.hidden ? scheduleRefresh() : refreshFragments(path).then(scheduleRefresh);
  document.addEventListener("visibilitychange", () => document.hidden || refreshFragments(path));
  scheduleRefresh();
}

// Play one clip at a time. The event does not bubble, so capture it.
document.addEventListener(
  "play",
  ({ target }) => document.querySelectorAll("audio").forEach((a) => a === target || a.pause()),
  true,
);

// The second click of a double click could hit the button that replaces the first, such as Unmute.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

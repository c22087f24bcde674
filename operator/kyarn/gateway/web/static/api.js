// Requests to the gateway. The token is in this origin's localStorage: a cookie would also be sent to every other port.

const NO_TOKEN_MESSAGE = "This browser does not have the gateway's token. Open the link that kyarn ui printed.";

export function storeTokenFromUrl() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    localStorage.setItem("token", token.trim());
    history.replaceState(null, "", location.pathname + location.search);
  }
}

export async function sendRequest(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The gateway does not answer. Is kyarn ui still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error(NO_TOKEN_MESSAGE);
  const body = await response.json().catch(() => null);
  throw new Error(body?.RemoteException?.message ?? `The gateway answered with status ${response.status}.`);
}

export const fetchJson = async (path) => (await sendRequest(path)).json();

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function waitUntilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

const errorsBySource = new Map();

// Shows `message` in the error banner, in place of the previous one from `source`. A null message clears it.
export function setError(source, message) {
  if (message) errorsBySource.set(source, message);
  else errorsBySource.delete(source);
  const banner = document.getElementById("trouble");
  banner.textContent = [...new Set(errorsBySource.values())].join("\n");
  banner.hidden = !errorsBySource.size;
}

// Calls `update` repeatedly while the page is visible, until it returns false. If `update` is slow, the delay grows to
// twice its duration, up to five times `intervalMs`.
export async function poll(update, intervalMs = 1000) {
  for (;;) {
    const startTime = performance.now();
    try {
      const shouldContinue = await update();
      setError(update, null);
      if (shouldContinue === false) return;
    } catch (error) {
      setError(update, error.message);
    }
    await sleep(Math.max(intervalMs, Math.min(2 * (performance.now() - startTime), 5 * intervalMs)));
    await waitUntilVisible();
  }
}

// The script's requests to the server.

const TIMEOUT_MS = 20_000;
export const NO_ANSWER = "The server did not answer, so this may not have been done. It is safe to try again.";

export function request(url, { timeout = TIMEOUT_MS, ...options } = {}) {
  return fetch(url, { signal: AbortSignal.timeout(timeout), ...options });
}

export async function load(url, options) {
  const response = await request(url, options);
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/** Returns what the server's page says is wrong. */
export function problemOf({ response, page }) {
  if (response.status === 401) return "Your sign-in has ended.";
  return page.getElementById("problem")?.textContent || `The server answered ${response.status}.`;
}

// Talking to the daemon. The token lives in this tab's session storage, and leaves only in a header.

const KEY = "overlay-token";
const PATIENCE_MS = 30_000;

export class Refusal extends Error {
  /** `status` is 0 if the daemon did not answer. */
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

export const hasToken = () => Boolean(sessionStorage.getItem(KEY));
export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const dropToken = () => sessionStorage.removeItem(KEY);

export const isReady = () =>
  fetch("readyz", { signal: AbortSignal.timeout(PATIENCE_MS) }).then((response) => response.status !== 503, () => true);

export async function ask(path, parameters = {}, method = "GET") {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  let response, body;
  try {
    const address = `api/v1/${path.map(encodeURIComponent).join("/")}?${query}`;
    response = await fetch(address, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    body = await response.json();
  } catch {
    throw new Refusal(0, response ? `Something on the way answered with status ${response.status}.` : "");
  }
  if (!response.ok) throw new Refusal(response.status, body.error ?? "");
  return body;
}

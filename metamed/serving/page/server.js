// Calling the server. Addresses are relative, so that the page also works below a proxy's prefix.

/** `instance` names the run of the server that the page was built for. The page sets the two handlers. */
export const server = { instance: null, onLocked() {}, onRestarted() {} };

/** The answer's JSON. A refusal is thrown as an Error with its `status` and its `content`. */
export async function call(method, path, body) {
  const headers = { Authorization: `Bearer ${encodeURI(sessionStorage.token ?? "")}` };
  if (server.instance) headers["Metamed-Instance"] = server.instance;
  if (body && !(body instanceof FormData)) [body, headers["Content-Type"]] = [JSON.stringify(body), "application/json"];
  const keepalive = method === "DELETE"; // It is sent as the tab closes.
  const response = await fetch(`v1/${path}`, { method, headers, body, keepalive }).catch(() => {
    throw new Error("The server does not answer. Check that it is still running, and try again.");
  });
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  if (response.status === 401) server.onLocked();
  if (response.status === 412) server.onRestarted();
  const message = typeof content.detail === "string" ? content.detail : `The server refused this (${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status, content });
}

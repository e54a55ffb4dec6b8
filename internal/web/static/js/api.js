// Calls to the admin API. The login is a cookie, which the browser sends.

// An APIError is a call that the daemon refused or, with status 0, did not answer.
class APIError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// queryString leaves out what is empty.
export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length > 0 ? "?" + new URLSearchParams(given) : "";
}

// pathOf is the path of one user, peer, rule or invite.
export function pathOf(kind, name) {
  if (/^\.*$/.test(name)) throw new APIError(400, "Want a name that is more than dots or spaces."); // a URL would drop it
  return `${kind}s/${encodeURIComponent(name)}`;
}

async function request(method, path, { query, body, signal } = {}) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const response = await fetch(`api/v1/${path}${queryString(query)}`, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new APIError(0, "The daemon does not answer.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: `The answer was HTTP ${response.status}.` }));
  throw new APIError(response.status, refusal.error);
}

export async function call(method, path, options) {
  return (await request(method, path, options)).json();
}

export const get = (path, query, signal) => call("GET", path, { query, signal });

// list returns the rows within the query's limit, and how many match in all.
export async function list(path, query, signal) {
  const response = await request("GET", path, { query, signal });
  return { rows: await response.json(), total: Number(response.headers.get("X-Total-Count")) };
}

// stream yields the records of an answer that has one to a line, in batches as
// they come. The first batch is empty, and says that the daemon has answered.
export async function* stream(path, query, signal) {
  const response = await request("GET", path, { query, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  for (let unfinished = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}

export const logOut = () => fetch("logout", { method: "POST" });

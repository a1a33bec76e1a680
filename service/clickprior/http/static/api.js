// Calling the service, and telling its refusals from its absence.
const TIMEOUT_SECONDS = 5;
let key = "";

export class Down extends Error {}
export class Locked extends Error {}

export const useKey = (given) => { key = given.trim(); };

function headers() {
  try {
    return new Headers({ "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) });
  } catch {
    throw new Locked("That key has a character that cannot be sent. Enter it in the field marked API key.");
  }
}

async function exchange(path, body) {
  const giveUp = new AbortController();
  const options = { method: body === undefined ? "GET" : "POST", headers: headers(), body, signal: giveUp.signal };
  const timer = setTimeout(() => giveUp.abort(), 1000 * TIMEOUT_SECONDS);
  try {
    const response = await fetch(path, options);
    return [response, await response.text()];
  } catch {
    throw new Down(giveUp.signal.aborted ? `it gives no answer within ${TIMEOUT_SECONDS} seconds` : "it cannot be reached");
  } finally {
    clearTimeout(timer);
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

export async function callForText(path, body) {
  const [{ ok, status }, text] = await exchange(path, body);
  if (ok) return text;
  if (status === 401) throw new Locked(key ? "That key is wrong. Enter it in the field marked API key." : "This service needs a key. Enter it in the field marked API key.");
  const detail = parsed(text)?.detail;
  if (!detail || (status >= 500 && status !== 503)) throw new Down(`its address answers with HTTP ${status}`);
  throw new Error(Array.isArray(detail) ? detail.map(({ loc, msg }) => `${loc.join(".")}: ${msg}`).join("\n") : detail);
}

export async function call(path, body) {
  const answer = parsed(await callForText(path, body));
  if (!answer) throw new Down("something else answers at its address");
  return answer;
}

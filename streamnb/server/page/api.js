// Asking the server, and signing in to it.

import { $ } from "./dom.js";

const TOKEN = "streamnb.token";
const NAME = "streamnb.labeler";

export const session = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// What the server last said of itself and its queue, and how far its clock is ahead, in seconds.
export const server = { offer: null, ahead: 0 };

export const labeler = () => server.offer?.labeler ?? localStorage.getItem(NAME);

// A failure is an error whose message says what happened and what to do. It `isFinal` if asking
// again cannot help. `/review?tenant=NAME` keeps the page to that tenant.
export async function ask(path, body, { tenant, ...options } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  tenant ||= new URLSearchParams(location.search).get("tenant");
  const reply = await fetch(`v1/${path}${tenant ? `?${new URLSearchParams({ tenant })}` : ""}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    redirect: "manual",
    // The lead's requests read the whole ledger, and so take as long as they take.
    signal: body?.session ? AbortSignal.timeout(20_000) : null,
    ...options,
  }).catch(() => {
    throw new Error(
      navigator.onLine
        ? "The server cannot be reached. If your network works, tell whoever runs it."
        : "This device is offline. Connect it to the network.",
    );
  });
  const answer = await reply.json().catch(() => null);
  if (reply.ok && answer) return answer;
  if (reply.status === 401 && answer?.reason) signIn("token", token !== null);
  const isFinal = Boolean(answer?.reason) && [403, 404, 409, 413, 422].includes(reply.status);
  throw Object.assign(new Error(trouble(reply.status, answer)), { reason: answer?.reason, isFinal });
}

function trouble(status, answer) {
  if (!answer?.reason) {
    return status >= 500
      ? `The server is down or failing (HTTP ${status}). If that lasts, tell whoever runs it.`
      : "Something in front of the server answered in its place. Reload the page to sign in again.";
  }
  if (status === 401) return "The server needs its token, which you can get from whoever runs it.";
  if (status === 503) return `The server is waiting: ${answer.message}. If that lasts, tell whoever runs it.`;
  if (answer.reason === "stale") return `Meanwhile ${answer.message}.`;
  return `The server says: ${answer.message}.`;
}

export function signIn(what, wasRefused = false) {
  if ($("sign-in").open) return;
  for (const field of ["token", "name"]) {
    $(`${field}-row`).hidden = field !== what;
    $(field).required = field === what;
  }
  $("wrong-token").hidden = !wasRefused;
  $("token").value = "";
  $("name").value = labeler() ?? "";
  $("sign-in").showModal();
  $(what).select();
}

$("sign-in").onsubmit = () => {
  if ($("token").required) sessionStorage.setItem(TOKEN, $("token").value.trim());
  if ($("name").required) localStorage.setItem(NAME, $("name").value.trim());
};

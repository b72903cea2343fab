// The events that this page holds, and what the reviewer does with them. It draws nothing.

import { ask, labeler, server, session, signIn } from "./api.js";
import { flush, forget, post, saved, unsaved } from "./outbox.js";

const IN_HAND = 4; // The item that is shown, and those that are ready behind it.
const RENEW_MS = 20_000;
const AWAY_MS = 3_600_000; // A page that nobody has touched for so long gives its items back.

export const state = {
  hand: [], // Leased items. The first is shown.
  isTaken: false, // Whether the one that is shown has gone to another reviewer.
  skipped: [],
  history: [], // What can be undone: {item, answer}, with no answer for a skip.
  saved: null, // The last answer that was saved or undone, and its effect.
  labels: 0,
  againstModel: new Set(),
  error: null,
  isAway: false,
  onchange: () => {},
};

let isSyncing = false;
let isDue = false;
let syncedAt = 0;
let touchedAt = Date.now();

// Saves the answers, then renews the leases and fills the hand. Only one such round runs at a time.
export async function sync() {
  isDue = true;
  state.onchange();
  if (isSyncing) return;
  isSyncing = true;
  while (isDue) {
    isDue = false;
    syncedAt = Date.now();
    // Nothing is sent until the server has said who is signed in.
    isDue ||= !server.offer && unsaved.length > 0;
    const isSaved = !server.offer || (await succeeds(flush(noteSaved)));
    // The leases are renewed even if labels cannot be saved, as when only Kafka is away.
    if ((await succeeds(refill())) && isSaved) state.error = null;
    isDue &&= Boolean(server.offer);
    state.onchange();
  }
  isSyncing = false;
}

async function succeeds(work) {
  try {
    await work;
    return true;
  } catch (error) {
    state.error = error;
    state.onchange();
    return false;
  }
}

const keysOf = (items) => items.map((one) => one.key);

async function refill() {
  const returned = state.isAway ? state.hand.splice(0) : [];
  const offer = await ask("review/next", {
    session,
    count: state.isAway ? 0 : Math.max(IN_HAND - state.hand.length, 0),
    held: keysOf([...state.hand, ...unsaved.filter((one) => !one.refusal).slice(-900)]),
    skipped: [...state.skipped.slice(-900), ...keysOf(returned)],
    answered: Object.fromEntries(saved().map((one) => [one.key, one.labeler])),
  });
  Object.assign(server, { offer, ahead: offer.now - Date.now() / 1000 });
  // The item that is being read stays. After an undo, it may not be back in the queue yet.
  const [shown] = state.hand;
  state.isTaken = Boolean(shown) && offer.gone.includes(shown.key) && !shown.wasAnswered;
  state.hand = state.hand.filter((item) => item === shown || item.wasAnswered || !offer.gone.includes(item.key));
  const inHand = keysOf([...state.hand, ...unsaved.filter((one) => !one.refusal)]);
  for (const item of offer.items.filter(({ key }) => !inHand.includes(key))) {
    state.hand.push({ ...item, model: offer.model });
  }
  for (const item of state.hand) item.classes = offer.own_classes[item.key] ?? item.classes;
  if (!labeler()) signIn("name");
}

function noteSaved(answer, effect) {
  if (effect || answer.label === null) state.saved = answer.refusal ? null : { answer, effect };
  if (effect) delete server.offer.overruled[answer.key]; // That was said of an earlier answer.
  const guess = answer.guess ?? effect?.guess;
  if (answer.label === null) state.againstModel.delete(answer.key);
  else if (effect && guess && guess !== answer.label) state.againstModel.add(answer.key);
  state.onchange();
}

// Gives the item that is shown a label, or with null skips it.
export function advance(label) {
  if (label !== null && !labeler()) return signIn("name");
  const item = state.hand.shift();
  const { model, key, id, tenant } = item;
  const guess = item.guess?.probabilities[0][0];
  const answer = label === null ? null : { model, key, id, tenant, guess, label, labeler: labeler() };
  state.history = [...state.history.slice(-200), { item, answer }];
  state.isTaken = false;
  if (answer) {
    state.labels += 1;
    post(answer);
  } else {
    state.skipped.push(key);
  }
  sync();
}

export function undo() {
  if (!state.history.length) return;
  const { item, answer } = state.history.pop();
  state.hand = [item, ...state.hand.filter((other) => other.key !== item.key)];
  state.skipped = state.skipped.filter((key) => key !== item.key);
  state.isTaken = false;
  state.labels -= Boolean(answer);
  if (answer?.refusal) {
    forget(answer);
  } else if (answer) {
    const { model, key, id, tenant, audit, at, fields } = item;
    const text = ({ name, pieces }) => [name, pieces.map(([piece]) => piece).join("").slice(0, 16_384)];
    const original = { audit, at, event: Object.fromEntries(fields.map(text)) };
    item.wasAnswered = true;
    // It goes under the name that gave the label, which may have been changed since.
    post({ model, key, id, tenant, label: null, labeler: answer.labeler, original });
  }
  sync();
}

// Sends a refused answer again, as the present reviewer's. A label then overrules what it met.
export function insist(answer) {
  forget(answer);
  answer.overrule = answer.refusal.reason === "stale";
  if (answer.label !== null) answer.labeler = labeler();
  post(answer);
  sync();
}

export function discard(answer) {
  forget(answer);
  const place = state.history.findIndex((step) => step.answer === answer);
  if (place >= 0) state.labels -= state.history.splice(place, 1).length;
  sync();
}

export function showSkipped() {
  state.skipped = [];
  sync();
}

// A hidden tab's timers may run only once a minute, so this goes by the time and not by a count.
setInterval(() => {
  const isLacking = !document.hidden && !state.isAway && (state.error || !state.hand.length);
  state.isAway = Date.now() - touchedAt > AWAY_MS;
  const needsToken = state.error?.reason === "unauthorized";
  if (!needsToken && !isSyncing && (isLacking || Date.now() - syncedAt > RENEW_MS)) sync();
}, 2_000);

for (const kind of ["keydown", "pointerdown"]) {
  addEventListener(kind, () => {
    touchedAt = Date.now();
    if (!state.isAway) return;
    state.isAway = false;
    sync();
  });
}
addEventListener("online", sync);
document.addEventListener("visibilitychange", () => document.hidden || sync());
addEventListener("pagehide", () => {
  const skipped = keysOf(state.hand);
  ask("review/next", { session, count: 0, skipped }, { keepalive: true }).catch(() => {});
});

// Answers stay in the browser's storage until the server has them, so a reload loses none. The
// latest stay there afterwards too, so that their reviewer can be told if they no longer hold.

import { ask, labeler, server, session } from "./api.js";

const PREFIX = "streamnb.unsaved.";
const SAVED = "streamnb.saved";
const MOST_SAVED = 200;

// Oldest first. One with no label is an undo, and one with a `refusal` waits for the reviewer.
export const unsaved = Object.keys(localStorage)
  .filter((key) => key.startsWith(PREFIX))
  .sort()
  .map((key) => JSON.parse(localStorage.getItem(key)));

let lastStamp = 0;

// The answer is dated now, by the server's clock, however late it may be sent.
export function post(answer) {
  lastStamp = Math.max(Date.now() + Math.floor(server.ahead * 1000), lastStamp + 1);
  Object.assign(answer, { at: lastStamp / 1000, place: `${PREFIX}${lastStamp}.${session}`, refusal: null });
  unsaved.push(answer);
  store(answer.place, answer);
}

function store(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
  } catch {
    // The storage is full. Answers are still sent, and the browser warns before any is left behind.
  }
}

const allSaved = () => JSON.parse(localStorage.getItem(SAVED)) ?? [];

// The present reviewer's latest labels for this model.
export const saved = () => allSaved().filter((one) => one.labeler === labeler() && one.model === server.offer?.model);

export function stopWatching(answers, ...instead) {
  const others = allSaved().filter((one) => !answers.some(({ key, labeler }) => one.key === key && one.labeler === labeler));
  store(SAVED, [...others, ...instead].slice(-MOST_SAVED));
}

export function forget(answer) {
  if (unsaved.includes(answer)) unsaved.splice(unsaved.indexOf(answer), 1);
  localStorage.removeItem(answer.place);
}

// Sends in order, since an undo must follow its label, and throws if the server is away. An answer
// that is refused for good holds up no other. `done` gets each with its effect, if it had one.
export async function flush(done) {
  for (let answer; (answer = unsaved.find((one) => !one.refusal)); ) {
    try {
      const effect = await send(answer);
      forget(answer);
      stopWatching([answer], ...(answer.label === null ? [] : [answer]));
      done(answer, effect);
    } catch (error) {
      if (!error.isFinal) throw error;
      answer.refusal = { reason: error.reason, message: error.message };
      const undo = unsaved.slice(unsaved.indexOf(answer) + 1).find((one) => one.key === answer.key);
      if (undo?.label === null) [answer, undo].forEach(forget);
      done(undo?.label === null ? undo : answer, null);
    }
  }
}

async function send({ model, key, id, tenant, label, labeler, original, at, overrule }) {
  const refusal = (message) => Object.assign(new Error(message), { isFinal: true });
  const { offer } = server;
  // Another model may be served at this address by now, and have another event under this id.
  if (model !== offer.model) throw refusal(`It was given for the model ${model}, and this is ${offer.model}.`);
  // Behind a proxy, the server would put the answer down to whoever is signed in now.
  if ((offer.labeler ?? labeler) !== labeler) {
    throw refusal(`It was given by ${labeler}, and you are signed in as ${offer.labeler}.`);
  }
  return ask("review/label", { session, key, id, tenant, label, labeler, original, at, overrule }, { tenant });
}

addEventListener("beforeunload", (event) => {
  if (unsaved.some((answer) => !answer.refusal)) event.preventDefault();
});

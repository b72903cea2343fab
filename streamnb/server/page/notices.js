// Telling reviewers what became of their answers, and what keeps the page from working.

import { server } from "./api.js";
import { $, SETTLE_MS, button, counted, element, eventLink, isolated, percent, wrapping } from "./dom.js";
import { saved, stopWatching, unsaved } from "./outbox.js";
import { discard, insist, state, sync } from "./queue.js";

const notice = (text, ...buttons) =>
  element("div", {}, element("p", {}, ...text), element("div", { className: "buttons" }, ...buttons));

// The second tap of a double one must not answer the notice that has taken the last one's place.
function settling(text, onclick) {
  const made = Object.assign(button(text, onclick), { disabled: true });
  setTimeout(() => (made.disabled = false), SETTLE_MS);
  return made;
}

function refused(answer) {
  const what = answer.label === null ? ["Your undo of "] : ["Your label ", wrapping(answer.label), " for "];
  const [again, drop] = answer.refusal.reason === "stale" ? ["Use mine", "Keep theirs"] : ["Try again", "Discard it"];
  return notice(
    [...what, eventLink(answer), " does not count. ", isolated(answer.refusal.message)],
    settling(drop, () => discard(answer)),
    settling(again, () => insist(answer)),
  );
}

function overruled(answers) {
  const line = (answer, place) => {
    const { labeler, label } = server.offer.overruled[answer.key];
    const change = label === null ? [" has removed "] : [" has put ", wrapping(label), " in place of "];
    const own = ["your label ", wrapping(answer.label), " for ", eventLink(answer), "."];
    return [place ? element("br", {}) : "", isolated(labeler || "Someone"), ...change, ...own];
  };
  const seen = () => {
    stopWatching(answers);
    state.onchange();
  };
  const lines = answers.length > 1 ? [`${answers.length} of your labels no longer count.`, element("br", {})] : [];
  return notice([...lines, ...answers.flatMap(line)], settling("OK", seen));
}

function failed(error, waiting) {
  const kept = waiting ? `${counted(waiting, "answer")} not saved yet, and kept in this browser. ` : "";
  const goesOn = error.reason === "unauthorized" || error.isFinal ? "" : " The page goes on trying.";
  return notice([kept, isolated(error.message), goesOn], button("Try now", sync));
}

function effectOf({ answer, effect }) {
  if (answer.label === null) return ["Your label of ", eventLink(answer), " is undone."];
  const guess = answer.guess ?? effect.guess;
  const verdict =
    guess === answer.label ? [", as the model guessed."] : ["; the model guessed ", wrapping(guess ?? "nothing"), "."];
  const change =
    effect.after === null
      ? " It is on its way to the workers."
      : ` Its chance for such an event went from ${percent(effect.before)} to ${percent(effect.after)}.`;
  return ["Saved ", eventLink(answer), " as ", wrapping(answer.label), ...verdict, change];
}

// They are drawn only when they change, or a button could be replaced while it is being pressed.
const drawn = { trouble: "", saved: null };

export function drawNotices() {
  const [answer] = unsaved.filter((one) => one.refusal);
  const changed = saved().filter((one) => one.key in server.offer.overruled);
  const waiting = unsaved.filter((one) => !one.refusal).length;
  const trouble = JSON.stringify([answer, changed, state.error && [state.error.message, waiting]]);
  if (trouble !== drawn.trouble) {
    const notices = [
      state.error && failed(state.error, waiting),
      answer && refused(answer),
      changed.length && overruled(changed),
    ];
    $("trouble").replaceChildren(...notices.filter(Boolean));
  }
  if (state.saved !== drawn.saved) $("effect").replaceChildren(...(state.saved ? effectOf(state.saved) : []));
  Object.assign(drawn, { trouble, saved: state.saved });
}

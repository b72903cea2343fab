// The view in which events are labelled: its buttons, its search and its keys.

import { labeler, server, signIn } from "./api.js";
import { areMany, choices } from "./choices.js";
import { $, SETTLE_MS, counted, element, wrapping } from "./dom.js";
import { drawItem } from "./item.js";
import { drawNotices } from "./notices.js";
import { advance, showSkipped, state, undo } from "./queue.js";

let settling = null;

function settle() {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    render();
  }, SETTLE_MS);
}

function answer(label) {
  if (!state.hand.length) return;
  if (settling) {
    $("hasty").hidden = false;
    return;
  }
  $("hasty").hidden = true;
  leaveSearch();
  advance(label);
}

function leaveSearch() {
  $("search").value = "";
  document.activeElement.blur();
}

const offered = () => (server.offer ? choices(server.offer, state.hand[0], $("search").value.trim()) : []);

function classButton({ name, key, isNew }) {
  const hint = key ? [element("kbd", {}, key), " "] : [];
  return element("button", { onclick: () => answer(name) }, ...hint, isNew ? "New class: " : "", wrapping(name));
}

function whyEmpty() {
  if (state.isAway) return "You have been away, so your events went back to the queue. Tap or press a key to go on.";
  if (state.error) return "No event can be fetched just now.";
  if (!server.offer) return "Loading…";
  if (!server.offer.length) return "Nothing is waiting. New events will appear here.";
  return state.skipped.length ? "What is left is skipped, or with others." : "What is left is with other reviewers.";
}

// A part is drawn only when it changes, or a reply would take away the focus and the scrolling.
const drawn = { item: null, classes: "", typed: "" };

function render() {
  const { offer } = server;
  const [item] = state.hand;
  const buttons = offered();
  const now = { item, classes: JSON.stringify(buttons), typed: $("search").value };
  if (item && item !== drawn.item) drawItem(item);
  if (now.classes !== drawn.classes) $("choices").replaceChildren(...buttons.map(classButton));
  if (now.classes !== drawn.classes || item !== drawn.item) $("choices").scrollTop = 0;
  // Buttons also move under the finger when someone else adds a class.
  if (item !== drawn.item || (now.classes !== drawn.classes && now.typed === drawn.typed)) settle();
  Object.assign(drawn, now);
  for (const one of [...$("choices").children, $("skip")]) one.ariaDisabled = !item || settling !== null;
  drawNotices();
  $("item").hidden = !item;
  $("taken").hidden = !(item && state.isTaken);
  $("empty").hidden = Boolean(item);
  $("why-empty").textContent = whyEmpty();
  $("show-skipped").hidden = !(state.skipped.length && offer?.length) || Boolean(state.error);
  $("undo").disabled = !state.history.length;
  $("tally").textContent = `${counted(state.labels, "label")}, ${state.againstModel.size} against the model`;
  if (!offer) return;
  $("no-match").hidden = buttons.length > 0 || !now.typed;
  $("model").textContent = [offer.model, offer.tenant].filter(Boolean).join(" · ");
  $("length").textContent = `${offer.length.toLocaleString()} in the queue`;
  $("search").hidden = !offer.takes_new_classes && !areMany(offer);
  $("search").placeholder = areMany(offer) ? "Find a class" : "Find or add a class";
  $("skip-key").textContent = areMany(offer) ? "→" : "S";
  $("undo-key").textContent = areMany(offer) ? "←" : "U";
  Object.assign($("who"), { hidden: !labeler(), disabled: Boolean(offer.labeler), textContent: labeler() });
}

const arrows = { arrowright: () => answer(null), arrowleft: undo };

function keysInSearch() {
  const [first] = offered();
  return {
    ...($("search").value ? {} : arrows),
    // A slip of the fingers must not make a class, so that takes its own button.
    enter: () => $("search").value.trim() && first && !first.isNew && answer(first.name),
    arrowdown: () => $("choices").firstChild?.focus(),
    escape: () => {
      leaveSearch();
      render();
    },
  };
}

function keysOutside(target) {
  const digits = offered().filter(({ key }) => key);
  return {
    ...Object.fromEntries(digits.map(({ name, key }) => [key, () => answer(name)])),
    // On a class's button, an arrow is more likely meant to move the focus.
    ...($("choices").contains(target) ? {} : arrows),
    ...(areMany(server.offer) ? {} : { s: () => answer(null), u: undo }),
    "/": () => $("search").focus(),
  };
}

addEventListener("keydown", (event) => {
  const isMeant = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing);
  if (!isMeant || !server.offer || $("review").hidden || document.querySelector("dialog[open]")) return;
  const isInSearch = event.target === $("search");
  const key = event.key.toLowerCase();
  const isLetter = /^\p{L}$/u.test(key) && !event.code.startsWith("Digit");
  // The letter then lands in the search.
  if (isLetter && areMany(server.offer)) return $("search").focus();
  const keys = isInSearch ? keysInSearch() : keysOutside(event.target);
  // In another layout or script, a key goes by its place.
  const place = isInSearch || /^[a-z]$/.test(key) ? "" : event.code.replace(/^(Digit|Key)/, "").toLowerCase();
  const act = keys[key] ?? keys[place];
  if (!act) return;
  event.preventDefault();
  act();
});

state.onchange = render;
$("search").oninput = render;
$("skip").onclick = () => answer(null);
$("undo").onclick = undo;
$("show-skipped").onclick = showSkipped;
$("who").onclick = () => signIn("name");

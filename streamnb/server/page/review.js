// The review page. Events' text is only ever put in text nodes, so it cannot become markup.

const IN_HAND = 4; // The item that is shown, and those that are ready behind it.
const CLASS_KEYS = [..."1234567890"];
const UNSAVED = "streamnb.unsaved.";

const $ = (id) => document.getElementById(id);
const newName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

const session = newName();
const state = {
  hand: [], // Leased items. The first is shown.
  skipped: [],
  history: [], // What can be undone: {item, label}, with no label for a skip.
  offer: null, // The server's latest word on the queue.
  labels: 0,
  overruled: new Set(), // The items whose label was not the model's guess.
  saveError: null,
  loadError: null,
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Keeps right-to-left text, and control characters in it, from reordering its surroundings.
const isolated = (text) => element("bdi", {}, text);

// The server

async function ask(path, body, options = {}) {
  const token = sessionStorage.getItem("streamnb.token");
  const reply = await fetch(`v1/review/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(60_000),
    ...options,
  }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  const answer = await reply.json().catch(() => null);
  if (reply.status === 401) signIn("token");
  if (reply.ok && answer) return answer;
  const message = answer?.message ?? `the server answered ${reply.status}`;
  throw Object.assign(new Error(message), { isFinal: [403, 413, 422].includes(reply.status) });
}

// Lets one call run at a time. If it is asked for meanwhile, it runs once more afterwards.
function serial(work) {
  let running = false;
  let due = false;
  return async () => {
    due = true;
    if (running) return;
    running = true;
    while (due) {
      due = false;
      await work();
    }
    running = false;
  };
}

const refill = serial(async () => {
  const held = [...state.hand, ...unsaved.slice(-900)].map((one) => one.key);
  const count = Math.max(IN_HAND - state.hand.length, 0);
  try {
    const offer = await ask("next", { session, count, held, skipped: state.skipped.slice(-1000) });
    // The item that is being read stays, even if it has been labelled elsewhere.
    state.hand = state.hand.filter((item, place) => !place || !offer.gone.includes(item.key));
    state.hand.push(...offer.items.filter((item) => !state.hand.some((own) => own.key === item.key)));
    Object.assign(state, { offer, loadError: null });
    if (!labeler()) signIn("name");
  } catch (error) {
    state.loadError = error;
  }
  render();
});

// Answers stay in the browser's storage until the server has them, so a reload loses none.
const unsaved = Object.keys(localStorage)
  .filter((key) => key.startsWith(UNSAVED))
  .sort()
  .map((key) => JSON.parse(localStorage.getItem(key)));
let lastStamp = 0;

function send({ key, id, tenant, audit, at, fields, guess }, label) {
  // A refused answer for the same item must not be tried again after this one.
  unsaved.filter((one) => one.refusal && one.key === key).forEach(forget);
  lastStamp = Math.max(Date.now(), lastStamp + 1);
  const text = ({ name, pieces }) => [name, pieces.map(([piece]) => piece).join("").slice(0, 16_384)];
  const original = label === null ? { audit, at, event: Object.fromEntries(fields.map(text)) } : null;
  const shown = guess?.probabilities[0][0];
  const place = `${UNSAVED}${lastStamp}.${session}`;
  const answer = { place, key, shown, id, tenant, label, labeler: labeler(), original };
  unsaved.push(answer);
  localStorage.setItem(place, JSON.stringify(answer));
  save();
}

function forget(answer) {
  unsaved.splice(unsaved.indexOf(answer), 1);
  localStorage.removeItem(answer.place);
}

// In order, since an undo must follow its label. One that is refused for good holds up no other.
const save = serial(async () => {
  state.saveError = null;
  for (let answer; (answer = unsaved.find((one) => !one.refusal)); render()) {
    try {
      const { id, tenant, label, labeler, original } = answer;
      const effect = await ask("label", { session, id, tenant, label, labeler, original });
      forget(answer);
      tell(answer, effect);
    } catch (error) {
      if (error.isFinal) {
        answer.refusal = error.message;
        if (unsaved.findLast((one) => one.key === answer.key) !== answer) forget(answer);
      } else {
        state.saveError = error;
        break;
      }
    }
  }
  render();
  refill();
});

// What the reviewer does

const labeler = () => state.offer?.labeler ?? localStorage.getItem("streamnb.labeler");

function advance(label) {
  if (!state.hand.length) return;
  if (label !== null && !labeler()) return signIn("name");
  const item = state.hand.shift();
  state.history = [...state.history.slice(-200), { item, label }];
  if (label === null) {
    state.skipped.push(item.key);
    refill();
  } else {
    state.labels += 1;
    send(item, label);
  }
  $("search").value = "";
  document.activeElement.blur();
  render();
}

function undo() {
  if (!state.history.length) return;
  const { item, label } = state.history.pop();
  state.hand = [item, ...state.hand.filter((other) => other.key !== item.key)];
  state.skipped = state.skipped.filter((key) => key !== item.key);
  if (label === null) {
    refill();
  } else {
    state.labels -= 1;
    send(item, null);
  }
  render();
}

function signIn(what) {
  if ($("sign-in").open) return;
  for (const field of ["token", "name"]) {
    $(`${field}-row`).hidden = field !== what;
    $(field).required = field === what;
  }
  $("name").value = labeler() ?? "";
  $("sign-in").showModal();
}

// Drawing

// With few classes each keeps its key. With many, the keys go to the likeliest or the matching.
function choices() {
  const classes = state.offer?.classes ?? [];
  const plain = (name) => name.toLowerCase().replaceAll("_", " ");
  const typed = $("search").value.trim();
  const words = plain(typed).split(/\s+/);
  const likeliest = state.hand[0]?.guess?.probabilities.map(([name]) => name) ?? [];
  const ordered = classes.length > CLASS_KEYS.length ? new Set([...likeliest, ...classes]) : classes;
  const exact = classes.filter((name) => plain(name) === plain(typed));
  const matching = [...ordered].filter((name) => words.every((word) => plain(name).includes(word)));
  const added = typed && !exact.length && state.offer?.takes_new_classes ? [typed] : [];
  return [...new Set([...exact, ...matching, ...added])];
}

function marked(content, share, largest) {
  const side = share > 0 ? "for" : "against";
  const strong = Math.abs(share) > largest / 2 ? " strong" : "";
  const title = `${share > 0 ? "+" : ""}${share.toFixed(2)} to the log odds`;
  return element("mark", { className: side + strong, title }, content);
}

function drawItem({ id, at, audit, fields, guess }) {
  const sharesOf = (field) => field.pieces.map(([, share]) => share).filter(Boolean);
  const shares = fields.flatMap((field) => (sharesOf(field).length ? sharesOf(field) : field.share));
  const largest = Math.max(...shares.map(Math.abs));
  const rows = fields.flatMap((field) => {
    const isWhole = !sharesOf(field).length && Math.abs(field.share) > Math.max(largest / 5, 0.05);
    const pieces = field.pieces.map(([text, own]) => {
      const share = isWhole ? field.share : own;
      return share ? marked(text, share, largest) : text;
    });
    return [element("dt", {}, isolated(field.name)), element("dd", { dir: "auto" }, ...pieces)];
  });
  $("fields").replaceChildren(...rows);
  $("about").replaceChildren(isolated(id), ` · ${new Date(at * 1000).toLocaleString()}`);
  if (guess?.against) {
    const [first, second] = guess.probabilities.map(([name, chance], place) =>
      element("mark", { className: place ? "against" : "for" }, isolated(name), ` ${percent(chance)}`),
    );
    $("guess").replaceChildren("The model says ", first, ", against ", second, ".");
  } else {
    $("guess").textContent = audit
      ? "An audit, drawn at random. The model's guess is hidden until you answer."
      : "The model has too few classes to make a guess.";
  }
  $("item").scrollTop = 0;
}

function drawClasses(names) {
  const buttons = names.map((name, place) => {
    const key = CLASS_KEYS[place] ? [element("kbd", {}, CLASS_KEYS[place]), " "] : [];
    const isNew = !state.offer.classes.includes(name);
    const properties = { disabled: !state.hand.length, onclick: () => advance(name) };
    return element("button", properties, ...key, isNew ? "New class: " : "", isolated(name));
  });
  $("classes").replaceChildren(...buttons);
  $("classes").scrollTop = 0;
}

function drawTrouble() {
  const refused = unsaved.find((answer) => answer.refusal);
  let text = state.loadError && `The queue cannot be read: ${state.loadError.message}.`;
  if (refused) {
    text = `Your answer for ${refused.id} was refused: ${refused.refusal}.`;
  } else if (state.saveError) {
    text = `${counted(unsaved.length, "answer")} not saved yet: ${state.saveError.message}. `;
    text += "This browser keeps them, and goes on trying.";
  }
  $("trouble").hidden = !text;
  $("discard").hidden = !refused;
  if ($("trouble-text").textContent !== text) $("trouble-text").textContent = text;
}

function tell({ key, id, label, shown }, { guess: latest, before, after }) {
  const guess = shown ?? latest;
  if (label === null) {
    state.overruled.delete(key);
    return $("effect").replaceChildren("Your label of ", isolated(id), " is undone.");
  }
  if (guess !== null && guess !== label) state.overruled.add(key);
  const verdict = guess === label ? [", as the model guessed."] : ["; the model guessed ", isolated(guess ?? "nothing"), "."];
  const change =
    after === null
      ? " It is on its way to the workers."
      : ` Its chance for such an event went from ${percent(before)} to ${percent(after)}.`;
  $("effect").replaceChildren("Saved ", isolated(id), " as ", isolated(label), ...verdict, change);
}

// A part is drawn only when it changes, or a reply would take away the focus and the scrolling.
const drawn = { item: null, classes: "" };

function render() {
  const { offer, hand } = state;
  if (hand[0] && hand[0] !== drawn.item) drawItem((drawn.item = hand[0]));
  const names = choices();
  const classes = JSON.stringify([names, offer?.classes.length, !hand.length]);
  if (classes !== drawn.classes) drawClasses(names);
  drawn.classes = classes;
  drawTrouble();
  $("item").hidden = !hand.length;
  $("empty").hidden = hand.length > 0;
  $("skip").disabled = !hand.length;
  $("undo").disabled = !state.history.length;
  $("tally").textContent = `${counted(state.labels, "label")}, ${state.overruled.size} against the model`;
  if (!offer) return;
  $("model").textContent = offer.model;
  $("length").textContent = `${offer.length.toLocaleString()} in the queue`;
  $("empty").textContent = offer.length
    ? "What is left is skipped, or with another reviewer. Reload to see the skipped again."
    : "Nothing is waiting. New events will appear here.";
  $("search").hidden = !offer.takes_new_classes && offer.classes.length <= CLASS_KEYS.length;
  Object.assign($("who"), { hidden: !labeler(), disabled: !!offer.labeler, textContent: labeler() });
}

async function drawLabelers() {
  const note = (text) => [element("tr", {}, element("td", { colSpan: 6 }, text))];
  const row = (one) => {
    const name = [isolated(one.labeler || "(unnamed)"), one.suspect ? " — suspect" : ""];
    const classes = Object.entries(one.classes).sort((a, b) => b[1] - a[1]);
    const commonest = classes.slice(0, 3).map(([label, count]) => `${label} ${count.toLocaleString()}`);
    const figures = [
      one.statements.toLocaleString(),
      percent(one.agrees_with_model),
      percent(one.agrees_with_others),
      one.overruled.toLocaleString(),
      commonest.join(", ") + (classes.length > 3 ? ", …" : ""),
    ];
    const cells = [element("td", {}, ...name), ...figures.map((text) => element("td", {}, text))];
    return element("tr", { className: one.suspect ? "suspect" : "" }, ...cells);
  };
  $("rows").replaceChildren(...note("Loading…"));
  const rows = await ask("labelers").then(
    (labelers) => (labelers.length ? labelers.map(row) : note("No label is within the window.")),
    (error) => note(`The labelers cannot be read: ${error.message}.`),
  );
  $("rows").replaceChildren(...rows);
}

function showView() {
  const shown = location.hash === "#labelers" ? "labelers" : "review";
  for (const view of ["review", "labelers"]) {
    $(view).hidden = view !== shown;
    $(`to-${view}`).ariaCurrent = view === shown ? "page" : null;
  }
  if (shown === "labelers") drawLabelers();
}

// Wiring

addEventListener("keydown", (event) => {
  const isMeant = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing);
  if (!isMeant || $("sign-in").open || $("review").hidden) return;
  const [first] = choices();
  const keys =
    event.target === $("search")
      ? {
          // A slip of the fingers must not make a class, so that takes its own button.
          enter: () => $("search").value.trim() && state.offer.classes.includes(first) && advance(first),
          arrowdown: () => $("classes").firstChild?.focus(),
          escape: () => {
            $("search").value = "";
            $("search").blur();
            render();
          },
        }
      : {
          ...Object.fromEntries(choices().map((name, place) => [CLASS_KEYS[place], () => advance(name)])),
          s: () => advance(null),
          u: undo,
          "/": () => $("search").focus(),
        };
  // In another layout or script, a key goes by its place.
  const place = event.target === $("search") ? "" : event.code.replace(/^(Digit|Key)/, "").toLowerCase();
  const act = keys[event.key.toLowerCase()] ?? (/^[a-z]$/i.test(event.key) ? null : keys[place]);
  if (!act) return;
  event.preventDefault();
  act();
});

$("search").oninput = render;
$("skip").onclick = () => advance(null);
$("undo").onclick = undo;
$("who").onclick = () => signIn("name");
$("retry").onclick = () => {
  for (const answer of unsaved.filter((one) => one.refusal)) {
    Object.assign(answer, { refusal: null, labeler: labeler() });
  }
  save();
};
$("discard").onclick = () => {
  forget(unsaved.find((answer) => answer.refusal));
  render();
};
$("sign-in").onsubmit = () => {
  if ($("token").required) sessionStorage.setItem("streamnb.token", $("token").value.trim());
  if ($("name").required) localStorage.setItem("streamnb.labeler", $("name").value.trim());
};
$("sign-in").onclose = () => {
  save();
  showView();
};
addEventListener("hashchange", showView);
addEventListener("pagehide", () => {
  const skipped = state.hand.map((item) => item.key);
  ask("next", { session, count: 0, skipped }, { keepalive: true }).catch(() => {});
});

// Often while something is lacking; otherwise only to renew the leases and the queue's length.
let ticks = 0;
setInterval(() => {
  const isLacking = state.saveError || state.loadError || !state.hand.length;
  if (!document.hidden && !$("sign-in").open && (++ticks % 10 === 0 || isLacking)) save();
}, 2_000);

showView();
save();

// The view in which an event is looked up by its id.

import { ask } from "./api.js";
import { $, element, fill, isolated, percent, table, when, wrapping } from "./dom.js";

const STATES = {
  labelled: " is counted as ",
  unlabelled: " has no label",
  awaited: " has feedback, but the event has not come",
  receipt: " is no longer kept, and is counted as ",
  erased: " is erased",
};
const FATES = {
  holds: "counts",
  overruled: "overruled by another labeler",
  replaced: "replaced by the same labeler",
  retracted: "retracted",
  undo: "an undo",
};

const heading = (text) => element("h2", {}, text);

function definitions(values) {
  const row = ([name, value]) => [
    element("dt", {}, isolated(name)),
    element("dd", { dir: "auto" }, typeof value === "string" ? value : JSON.stringify(value)),
  ];
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== "");
  return element("dl", {}, ...given.flatMap(row));
}

function decision(served) {
  const first = (numbers, sign, written) =>
    Object.entries(numbers)
      .sort((a, b) => sign * (a[1] - b[1]))
      .slice(0, 5)
      .map(([name, number]) => `${name} ${written(number)}`)
      .join(", ");
  const reason = ({ feature, token, share }) =>
    [feature, token, share !== null && `${share > 0 ? "+" : ""}${share.toFixed(2)}`].filter(Boolean).join(" ");
  return definitions({
    decision: served.decision ?? "none",
    probabilities: first(served.probabilities, -1, percent),
    risks: first(served.risks, 1, (risk) => Number(risk.toPrecision(3))),
    reasons: served.reasons.map(reason).join(", "),
    model: `${served.model} at version ${served.model_version.toLocaleString()}`,
  });
}

async function read(id, tenant) {
  const found = await ask(`events/${encodeURIComponent(id)}`, null, { tenant });
  const label = found.label && found.state !== "erased" ? wrapping(found.label) : "";
  const parts = [element("p", { className: "verdict" }, isolated(found.id), STATES[found.state], label, ".")];
  if (found.event) {
    parts.push(heading(found.received_at ? `Received ${when(found.received_at)}` : "Received"), definitions(found.event));
  }
  if (found.served) parts.push(heading(`Decided ${when(found.served.decided_at)}`), decision(found.served));
  if (found.statements.length) {
    const row = (one) => [isolated(one.labeler ?? "(unnamed)"), wrapping(one.label ?? "–"), when(one.labeled_at), FATES[one.state]];
    parts.push(heading("Labels"), table(["Labeler", "Label", "Given", "Now"], found.statements.map(row)));
  }
  return parts;
}

export function showHistory(query) {
  $("event-id").value = query.get("id") ?? "";
  $("event-tenant").value = query.get("tenant") ?? "";
  if (query.get("id")) return fill($("history"), () => read(query.get("id"), query.get("tenant")));
  $("history").replaceChildren();
  $("event-id").focus();
}

$("look-up").onsubmit = (event) => {
  event.preventDefault();
  const query = new URLSearchParams({ id: $("event-id").value.trim(), tenant: $("event-tenant").value.trim() });
  history.pushState(null, "", `#event?${query}`);
  showHistory(query);
};

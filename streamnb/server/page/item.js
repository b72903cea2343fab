// Drawing the event under review, with what weighed most marked in place.

import { $, element, eventLink, isolated, percent, when, wrapping } from "./dom.js";

function marked(content, share, largest) {
  const side = share > 0 ? "for" : "against";
  const strong = Math.abs(share) > largest / 2 ? " strong" : "";
  const title = `${share > 0 ? "+" : ""}${share.toFixed(2)} to the log odds`;
  return element("mark", { className: side + strong, title }, content);
}

export function drawItem({ id, tenant, at, audit, fields, guess }) {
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
  $("no-fields").hidden = rows.length > 0;
  // An audit's history would give the model's guess away.
  $("about").replaceChildren(audit ? isolated(id) : eventLink({ id, tenant }), ` · ${when(at * 1000)}`);
  if (guess?.against) {
    const [first, second] = guess.probabilities.map(([name, chance], place) =>
      element("mark", { className: place ? "against" : "for" }, wrapping(name), ` ${percent(chance)}`),
    );
    $("guess").replaceChildren("The model says ", first, ", against ", second, ".");
  } else {
    $("guess").textContent = audit
      ? "An audit, drawn at random. The model's guess is hidden until you answer."
      : "The model has too few classes to make a guess.";
  }
  $("item").scrollTop = 0;
}

// Making elements. Users' text is only ever put in text nodes, so it cannot become markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick) => element("button", { type: "button", onclick }, text);

// Nobody reads anything within so long, so a press that comes sooner was meant for what was there.
export const SETTLE_MS = 400;

// Keeps right-to-left text, and control characters in it, from reordering its surroundings.
export const isolated = (text) => element("bdi", {}, text);

// A name such as top_up_failed or cardPayment, which may wrap between its words.
export function wrapping(name) {
  const words = name.split(/(?<=[_./:])|(?<=\p{Ll})(?=\p{Lu})/u);
  return element("bdi", {}, ...words.flatMap((word) => [element("wbr", {}), word]).slice(1));
}

export function eventLink({ id, tenant }) {
  const href = `#event?${new URLSearchParams(tenant ? { id, tenant } : { id })}`;
  return element("a", { href }, isolated(id));
}

// On a narrow screen each row becomes a card, in which a cell shows its own heading.
export function table(headings, rows) {
  const heading = (text) => element("th", { scope: "col" }, text);
  const cell = (content, place) => {
    const made = element("td", {}, ...[content].flat());
    made.dataset.heading = headings[place];
    return made;
  };
  const head = element("thead", {}, element("tr", {}, ...headings.map(heading)));
  const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(cell))));
  return element("table", {}, head, body);
}

// Fills a part of the page with what `read` gives, unless a later call has overtaken this one.
export async function fill(part, read) {
  const loading = element("p", { className: "faint" }, "Loading…");
  part.replaceChildren(loading);
  const content = await read().catch((error) => [element("p", { className: "alarm" }, error.message)]);
  if (loading.isConnected) part.replaceChildren(...content);
}

export const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const when = (time) => new Date(time).toLocaleString();

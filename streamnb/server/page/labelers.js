// The view of who has labelled, from which a lead can undo a labeler.

import { ask } from "./api.js";
import { propose } from "./change.js";
import { $, button, counted, element, fill, isolated, percent, table, wrapping } from "./dom.js";
import { sync } from "./queue.js";

const HEADINGS = ["Labeler", "Labels", "Agrees with the model", "With others", "Overruled", "Classes", ""];

function describe(done, { dry_run }) {
  return [
    `${dry_run ? "This would withdraw" : "Withdrew"} ${counted(done.statements, "statement")}:`,
    `${counted(done.removed, "label")} removed`,
    `${counted(done.restored, "label")} of others brought back`,
    `${counted(done.requeued, "event")} back in the queue`,
    ...done.problems.map((problem) => element("span", { className: "alarm" }, problem)),
    ...(dry_run ? ["It cannot be taken back, and does not stop this labeler's later labels."] : []),
  ];
}

function proposeUndo(labeler) {
  const since = element("input", { type: "datetime-local" });
  propose({
    title: ["Undo the labels of ", isolated(labeler)],
    fields: [["Only those since (optional)", since]],
    verb: "Undo them",
    path: "review/retract",
    body: () => ({ labeler, since: since.value ? new Date(since.value).toISOString() : null }),
    describe,
    done: () => Promise.all([showLabelers(), sync()]),
  });
}

function row(one) {
  const classes = Object.entries(one.classes).sort((a, b) => b[1] - a[1]);
  const commonest = classes
    .slice(0, 3)
    .flatMap(([name, count], place) => [place ? ", " : "", wrapping(name), `\u00a0${count.toLocaleString()}`]);
  return [
    [isolated(one.labeler || "(unnamed)"), one.suspect ? element("strong", { className: "suspect" }, " suspect") : ""],
    one.statements.toLocaleString(),
    percent(one.agrees_with_model),
    percent(one.agrees_with_others),
    one.overruled.toLocaleString(),
    element("span", {}, ...commonest, classes.length > 3 ? ", …" : ""),
    one.labeler ? button("Undo…", () => proposeUndo(one.labeler)) : "",
  ];
}

function advice({ labeler, undo }) {
  const command = element("code", {}, undo);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(command);
    // Only a page on HTTPS or localhost has a clipboard. Elsewhere the selection must do.
    await navigator.clipboard?.writeText(undo);
    copy.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  const text = [isolated(labeler), " is suspect. To undo their labels, press Undo… in their row, or run: ", command];
  return element("div", { className: "alarm" }, element("p", {}, ...text), copy);
}

export function showLabelers() {
  return fill($("rows"), async () => {
    const labelers = await ask("review/labelers");
    if (!labelers.length) return [element("p", {}, "Nobody has labelled yet.")];
    return [...labelers.filter((one) => one.undo).map(advice), table(HEADINGS, labelers.map(row))];
  });
}

// The view of the classes, from which a lead can rename, merge or drop one.

import { ask, server } from "./api.js";
import { propose } from "./change.js";
import { $, button, counted, element, fill, isolated, table, wrapping } from "./dom.js";
import { sync } from "./queue.js";

const VERBS = { rename: ["Rename", "Renamed"], merge: ["Merge", "Merged"], drop: ["Drop", "Dropped"] };
const WARNINGS = {
  rename: "Labels that come under the old name will count under the new.",
  merge: "It cannot be taken back. Labels that come under the old name will count under the other.",
  drop: "It cannot be taken back. Labels that come under this name will not count.",
};

function describe(change, { dry_run }) {
  const [old] = Object.entries(change.old);
  if (!old) return ["That change has been made already."];
  const verb = dry_run ? `This would ${change.action}` : VERBS[change.action][1];
  const target = {
    rename: [" to ", wrapping(change.new ?? "")],
    merge: [" into ", wrapping(change.new ?? ""), `, making ${change.labels.toLocaleString()}`],
    drop: [],
  };
  const whose = server.offer?.has_tenants && !server.offer.tenant ? ", for every tenant." : ".";
  const edit = `The config names this class too. Edit ${change.edit.join(", ")}, and then restart the workers and servers.`;
  return [
    [`${verb} `, wrapping(old[0]), ` (${counted(old[1], "label")})`, ...target[change.action], whose],
    ...(dry_run ? [WARNINGS[change.action]] : []),
    ...[...change.problems, ...(change.edit.length ? [edit] : [])].map((text) => element("span", { className: "alarm" }, text)),
  ];
}

function proposeChange(action, old, fields = [], more = () => ({})) {
  const [verb] = VERBS[action];
  propose({
    title: [`${verb} `, wrapping(old)],
    fields,
    verb: `${verb} it`,
    path: `classes/${action}`,
    body: () => ({ old, ...more() }),
    describe,
    done: () => Promise.all([showClasses(), sync()]),
  });
}

function proposeRename(old) {
  const name = element("input", { required: true, maxLength: 128, autocapitalize: "off" });
  proposeChange("rename", old, [["Its new name", name]], () => ({ new: name.value.trim() }));
}

function proposeMerge(old, classes) {
  const others = classes.filter(({ name }) => name !== old).map(({ name }) => new Option(name, name));
  const into = element("select", { required: true }, new Option("Choose a class", ""), ...others);
  proposeChange("merge", old, [["Into", into]], () => ({ into: into.value }));
}

function row({ name, labels, aliases }, _, classes) {
  const formerly = aliases.length ? element("span", { className: "faint" }, " was ", isolated(aliases.join(", "))) : "";
  return [
    element("span", {}, wrapping(name), formerly),
    labels.toLocaleString(),
    [
      button("Rename…", () => proposeRename(name)),
      button("Merge…", () => proposeMerge(name, classes)),
      button("Drop…", () => proposeChange("drop", name)),
    ],
  ];
}

export function showClasses() {
  return fill($("classes"), async () => {
    const { classes, dropped } = await ask("classes");
    return [
      classes.length ? table(["Class", "Labels", ""], classes.map(row)) : element("p", {}, "There are no classes yet."),
      dropped.length ? element("p", { className: "faint" }, "Dropped: ", isolated(dropped.join(", "))) : "",
    ];
  });
}

// Starts the page, and shows the view that the address names.

import { server } from "./api.js";
import { showClasses } from "./classes.js";
import { $ } from "./dom.js";
import { showHistory } from "./history.js";
import { showLabelers } from "./labelers.js";
import { sync } from "./queue.js";
import "./review.js";

const VIEWS = { review: () => {}, event: showHistory, classes: showClasses, labelers: showLabelers };

function showView() {
  const [name, query] = location.hash.slice(1).split("?");
  const shown = Object.hasOwn(VIEWS, name) ? name : "review";
  for (const view of Object.keys(VIEWS)) {
    $(view).hidden = view !== shown;
    $(`to-${view}`).ariaCurrent = view === shown ? "page" : null;
  }
  VIEWS[shown](new URLSearchParams(query));
}

async function start() {
  showView();
  await sync();
  document.body.classList.toggle("all-tenants", Boolean(server.offer?.has_tenants && !server.offer.tenant));
}

addEventListener("hashchange", showView);
// After Escape the dialog stays shut, so that the page can say what it lacks.
$("sign-in").addEventListener("submit", () => setTimeout(start));
start();

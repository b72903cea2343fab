// The dialog in which a lead makes a change. A dry run's counts always come first.

import { ask } from "./api.js";
import { $, SETTLE_MS, element, fill } from "./dom.js";

// `body` makes the request from the fields as they are, and `describe` turns a reply into lines.
export function propose({ title, fields, verb, path, body, describe, done }) {
  const form = $("change").firstElementChild;
  let countedBody = null;

  async function run(request) {
    const lines = describe(await ask(path, request), request);
    return lines.map((line) => element("p", {}, ...[line].flat()));
  }

  function count() {
    const request = (countedBody = body());
    $("apply").disabled = true;
    return fill($("counts"), async () => {
      const lines = await run({ ...request, dry_run: true });
      // The button may come up under the second tap of a double one.
      setTimeout(() => countedBody === request && ($("apply").disabled = false), SETTLE_MS);
      return lines;
    });
  }

  form.oninput = () => {
    countedBody = null;
    $("apply").disabled = true;
    $("counts").replaceChildren();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    count();
  };
  $("apply").onclick = async () => {
    if (!form.reportValidity()) return; // A date that is half typed raises no input event.
    $("apply").disabled = $("change-fields").disabled = true;
    $("change-close").textContent = "Close";
    await fill($("counts"), () => run({ ...countedBody, dry_run: false }));
    done();
  };
  $("change").onclose = form.oninput;
  $("change-close").onclick = () => $("change").close();

  form.oninput();
  $("change-title").replaceChildren(...title);
  $("change-inputs").replaceChildren(...fields.map(([text, input]) => element("label", {}, text, input)));
  $("change-fields").disabled = false;
  $("change-close").textContent = "Cancel";
  $("apply").textContent = verb;
  $("change").showModal();
  if (form.checkValidity()) count();
}

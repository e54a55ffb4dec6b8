// The one modal dialog, and the toast that says how an action ended.

import { h, render } from "../dom.js";
import { refreshNow } from "../refresh.js";
import { valuesOf } from "./form.js";
import { notice } from "./parts.js";

const dialog = document.getElementById("dialog");
const toastTime = 6000;
let toastTimer = 0;

// A secret that was shown must not stay in the page.
dialog.addEventListener("close", () => dialog.open || render(dialog));

function toast(text, tone = "good") {
  const holder = document.getElementById("toast");
  render(holder, h("span.state", { class: tone }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(holder), toastTime);
}

// attempt runs an action that needs no dialog of its own.
export function attempt(action) {
  return action().then(refreshNow, (error) => toast(error.message, "bad"));
}

// ask opens a form. submit gets its values and returns a sentence for the toast,
// or { title, body } to show next. If it throws, the form stays as it was typed.
export function ask({ title, body, verb, danger = false, submit }) {
  const draw = ({ busy, error } = {}) =>
    render(dialog, h("form", { onsubmit },
      h("h2", { id: "dialog-title" }, title),
      h("div.body", body),
      error && notice("bad", error.message),
      h("footer", closeButton("Cancel"), h("button", { class: danger ? "danger" : "primary", disabled: busy }, verb))));

  async function onsubmit(event) {
    event.preventDefault();
    const form = event.target;
    draw({ busy: true });
    try {
      const outcome = await submit(valuesOf(form));
      refreshNow();
      if (outcome.title) return tell(outcome);
      if (form.isConnected) dialog.close();
      toast(outcome);
    } catch (error) {
      if (form.isConnected) draw({ error });
      else toast(error.message, "bad");
    }
  }

  dialog.close(); // one dialog may lead to another
  render(dialog);
  draw();
  dialog.showModal();
}

export function tell({ title, body }) {
  render(dialog, h("div.result", h("h2", { id: "dialog-title" }, title), h("div.body", body), h("footer", closeButton("Done"))));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("footer button").focus({ preventScroll: true });
}

const closeButton = (text) => h("button", { type: "button", onclick: () => dialog.close() }, text);

// caveats are what the daemon had to say of a change that it made.
export function caveats({ pending = {}, warnings = [] }) {
  const unbound = Object.entries(pending).map(([rule, cause]) => `Rule ${rule} is pending: ${cause}`);
  return [...unbound, ...warnings].map((text) => notice("warn", text));
}

// outcome is for a toast, unless there are caveats, which must be read.
export function outcome(sentence, applied) {
  const body = caveats(applied);
  return body.length > 0 ? { title: sentence, body } : sentence;
}

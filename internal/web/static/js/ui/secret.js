// Text that is shown once, to be copied.

import { h } from "../dom.js";

export function secret(label, text, rows) {
  return h("textarea.secret", { readonly: true, rows, value: text, "aria-label": label, onfocus: ({ target }) => target.select() });
}

// copyButton copies its dialog's secret. It uses execCommand because browsers
// withhold navigator.clipboard from plain HTTP on any host but localhost.
export function copyButton() {
  const onclick = ({ target }) => {
    target.closest("dialog").querySelector(".secret").select();
    target.classList.toggle("done", document.execCommand("copy"));
  };
  return h("button", { type: "button", onclick }, "Copy");
}

export function downloadButton(fileName, text) {
  return h("a.button", { download: fileName, href: "data:application/octet-stream," + encodeURIComponent(text) }, "Download");
}

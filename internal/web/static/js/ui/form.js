// The fields of forms.

import { h } from "../dom.js";

// field is a text input; props other than label and hint are the input's own.
export function field(name, label, { hint, ...props } = {}) {
  const input = h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });
  return h("label.field", h("span", label), input, hint && h("small", hint));
}

// select takes [value, text] pairs.
export function select(name, label, options, value = options[0][0]) {
  return h("label.field", h("span", label), h("select", { name, value }, options.map(([option, text]) => h("option", { key: option, value: option }, text))));
}

export function checkbox(name, label, hint) {
  return h("label.checkbox", h("input", { type: "checkbox", name }), h("span", label, h("small", hint)));
}

export const fieldRow = (...fields) => h("div.field-row", ...fields);

// valuesOf drops the spaces that pasting brings, except from a password.
export function valuesOf(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, name === "password" ? value : value.trim()]));
}

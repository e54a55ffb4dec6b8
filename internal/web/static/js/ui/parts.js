// The small things that pages are made of. A tone is "good", "warn", "bad" or "idle".

import { h } from "../dom.js";
import { count } from "../format.js";
import { icon } from "./icons.js";

// card has a title, with aside at its far end.
export function card(title, aside, ...body) {
  return h("section.card", h("header", h("h2", title), aside && h("div.aside", aside)), ...body);
}

export function tile(label, value, ...details) {
  return h("div.card.tile", h("span.label", label), h("strong", value), h("small", details.map((detail) => detail && h("span", detail))));
}

// factList takes [term, value] pairs.
export const factList = (facts) => h("dl.facts", facts.map(([term, value]) => h("div", h("dt", term), h("dd", value))));

export const state = (tone, text) => h("span.state", { class: tone }, text);
export const badge = (tone, text) => h("span.badge", { class: tone }, text);
export const notice = (tone, ...text) => h("div.notice", { class: tone, role: "alert" }, ...text);
export const empty = (...text) => h("p.empty", ...text);
export const code = (text) => text && h("code", text);

// stacked puts a lesser line below the main one.
export const stacked = (main, lesser) => h("div.stacked", h("div", main), lesser && h("small", lesser));

export const percent = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;

// bar fills to value out of max, and has a tick at mark.
export function bar(value, max, { tone, mark } = {}) {
  return h("div.bar", { class: tone, "aria-hidden": "true" },
    value > 0 && h("div.fill", { style: { width: percent(value, max) } }),
    mark > 0 && h("div.mark", { style: { left: percent(mark, max) } }));
}

// fullness is the tone of an allowance of which some is used.
export function fullness(used, limit) {
  if (used >= limit) return "bad";
  return used >= 0.8 * limit ? "warn" : null;
}

export const addButton = (text, onclick, { symbol = "add", primary = false } = {}) =>
  h("button", { class: primary && "primary", onclick }, icon(symbol), text);

// rowButton names its row for those who cannot see which it is in.
export const rowButton = (text, subject, onclick) => h("button.small", { "aria-label": `${text} ${subject}`, onclick }, text);

// partial says that a list is cut short, if it is.
export function partial(shown, total, nouns, advice) {
  return shown < total && h("footer", `Showing ${count(shown)} of ${count(total)} ${nouns}. `, advice);
}

// Tables, which become a list of cards on a narrow screen.

import { h } from "../dom.js";

// table draws rows, or ifEmpty in their place, or nothing until they have come.
// A column is { title, cell(row) } and may have a kind:
//
//	"lead"     names the row, and heads its card
//	"number"   is aligned right
//	"half"     takes half of its card's width, where others take a third
//	"long"     takes its card's whole width
//	"buttons"  has a title only for screen readers
export function table({ columns, rows, key = (row) => row.name, ifEmpty }) {
  if (!rows) return h("p.empty", "Loading…");
  if (rows.length === 0) return ifEmpty;
  const heading = ({ title, kind }) => h("th", { class: kind, scope: "col" }, h("span", title));
  const line = (row) =>
    h("tr", { key: key(row) }, columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, cell(row))));
  return h("div.table", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(line))));
}

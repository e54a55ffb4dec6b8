// Line icons, on a grid of 20 by 20.

import { h } from "../dom.js";

const outlines = {
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  user: "M10 3a3 3 0 1 0 0 6 3 3 0 0 0 0-6M4 17c0-3 2.5-5 6-5s6 2 6 5",
  group: "M3 5h5l2 2h7v9H3z",
  everyone: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M3 10h14M10 3c-4 4-4 10 0 14M10 3c4 4 4 10 0 14",
  flows: "M3 6.5h13M13 3.5l3 3-3 3M17 13.5H4M7 10.5l-3 3 3 3",
  refusals: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14M5 5l10 10",
  usage: "M4 17v-6M8 17V4M12 17V8M16 17v-4",
  tunnels: "M3 17v-7a7 7 0 0 1 14 0v7M7 17v-7a3 3 0 0 1 6 0v7M2 17h16",
  rules: "M7 3v4M13 3v4M5 7h10v3a5 5 0 0 1-10 0zM10 15v3",
  diagnose: "M2 10h4l2-6 4 12 2-6h4",
  leave: "M8 4H4v12h4M9 10h8M14 7l3 3-3 3",
  add: "M10 4v12M4 10h12",
  phone: "M6 2.5h8v15H6zM9.5 15h1",
  ok: "M5 10.5l3.5 3.5L15 6.5",
  warn: "M10 5v6M10 14.5v.1",
  fail: "M6 6l8 8M14 6l-8 8",
  skip: "M6 10h8",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: outlines[name] }));
}

// What surrounds every page: the menu, the title, and word of a lost daemon.

import { link } from "./address.js";
import { logOut } from "./api.js";
import { h } from "./dom.js";
import { age } from "./format.js";
import { problems } from "./health.js";
import { pages } from "./pages/index.js";
import { refreshNow } from "./refresh.js";
import { icon } from "./ui/icons.js";
import { notice } from "./ui/parts.js";

export function shell(state) {
  if (state.outage?.status === 401) return loggedOut();
  const { page, status, query, data, outage } = state;
  const context = { status, query, ...data };
  const error = Object.values(state.errors).find(Boolean);
  return h("div.shell",
    sidebar(state),
    h("main", { tabindex: -1, class: outage && "stale" },
      h("header.page-head", h("h1", page.title), h("div.actions", { key: page.path }, status && page.actions?.(context))),
      outage && notice("bad", outage.message, " Trying again; what you see may be out of date."),
      !outage && error && notice("bad", error.message),
      h("div.page", { key: page.path }, status && page.view(context))));
}

function sidebar({ page: current, status, outage }) {
  const entry = (page) =>
    h("a", { href: link(page.path), "aria-current": page === current && "page" }, icon(page.icon), page.title);
  return h("aside.sidebar",
    h("a.brand", { href: link("") }, h("img", { src: "logo.svg", alt: "" }), "wgft", status && h("span.role", status.role)),
    h("nav", { "aria-label": "Pages" }, pages.map(entry)),
    h("footer",
      status && h("div.daemon", health(status, outage), h("small", `up ${age(status.started)}`, status.version && ` · ${status.version}`)),
      h("button.quiet", { "aria-label": "Log out", title: "Log out", onclick: () => logOut().then(refreshNow) }, icon("leave"))));
}

function health(status, outage) {
  if (outage) return h("span.state.bad", "No answer");
  return problems(status).length > 0 ? h("a.state.warn", { href: link("") }, "Needs attention") : h("span.state.good", "Healthy");
}

function loggedOut() {
  return h("main.logged-out",
    h("h1", "You are logged out"),
    h("p", "Run ", h("code", "wgft dashboard"), " on the gateway for a link that logs in."));
}

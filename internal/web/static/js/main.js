// Joins the address, the daemon and the page:
//
//	address --> status, and the page's own sources --> state --> shell, page.view --> render
//
// A page is { path, title, view } and may have:
//
//	sources  loops by name (see refresh.js), whose results view gets under those names
//	actions  a view of the buttons beside its title

import { currentAddress } from "./address.js";
import { get } from "./api.js";
import { render } from "./dom.js";
import { addSample } from "./history.js";
import { pages } from "./pages/index.js";
import { repeat } from "./refresh.js";
import { shell } from "./shell.js";

// The most users, and peers of a tunnel, that a status holds. ?find= picks others.
const statusRows = 100;

const state = { page: null, query: {}, status: null, outage: null, data: {}, errors: {} };
let watching = new AbortController();
let frame = 0;

function draw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    render(document.getElementById("app"), shell(state));
  });
}

function watchStatus(signal) {
  repeat(1000, signal, async () => {
    try {
      state.status = await get("status", { top: statusRows, match: state.query.find }, signal);
      state.outage = null;
      addSample(state.status.bandwidth);
    } catch (error) {
      if (signal.aborted) return;
      state.outage = error;
      if (error.status === 401) watching.abort(); // only a new link helps
    }
    draw();
  });
}

function watchSource(name, source, signal) {
  const settle = (result, error) => {
    if (signal.aborted) return;
    state.data[name] = result;
    state.errors[name] = error;
    draw();
  };
  // What an outage interrupts stays in view; what the daemon refuses does not.
  const fail = (error) => settle(error.status ? undefined : state.data[name], error);
  source({ query: state.query, signal, show: settle, fail });
}

// watch starts the loops afresh. A hidden tab keeps only the status, for its
// chart: browsers allow few connections to one host, and a feed holds one.
function watch() {
  watching.abort();
  watching = new AbortController();
  watchStatus(watching.signal);
  if (document.hidden) return;
  for (const [name, source] of Object.entries(state.page.sources ?? {})) watchSource(name, source, watching.signal);
}

function followAddress() {
  const { path, query } = currentAddress();
  const page = pages.find((candidate) => candidate.path === path) ?? pages[0];
  if (page !== state.page) {
    Object.assign(state, { page, data: {}, errors: {} });
    document.title = `${page.title} · wgft`;
    document.querySelector("main")?.focus();
    scrollTo(0, 0);
  }
  state.query = query;
  watch();
  draw();
}

addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", watch);
followAddress();

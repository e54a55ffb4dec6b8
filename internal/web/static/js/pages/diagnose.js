// why, for one flow, and doctor, for every hop.

import { link } from "../address.js";
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { polled, refreshNow } from "../refresh.js";
import { field, select, valuesOf } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { badge, card, code, notice } from "../ui/parts.js";

const protos = [["", "Default"], ["tcp", "TCP"], ["udp", "UDP"]];

// checkup is the latest run of doctor: { running }, { error } or { diagnosis, at }.
// It sends probes, so only a button starts it.
let checkup = {};

async function loadWhy({ user, dst, rule, proto, src }, signal) {
  return user || dst || rule || src ? get("why", { user, dst, rule, proto, src }, signal) : null;
}

export const diagnose = {
  path: "diagnose",
  title: "Diagnose",
  icon: "diagnose",
  sources: { why: polled(5000, loadWhy) },
  view: ({ status, query, why }) => [
    card("Why is a flow allowed or refused?", "As things are now; nothing is dialled", whyForm(status, query), why && verdicts(why)),
    card("Check every hop", null, doctorForm(status, query), doctorResult()),
  ],
};

const ruleOptions = (status, none) => [["", none], ...Object.keys(status.rules).map((name) => [name, name])];

function whyForm(status, query) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = link("diagnose", valuesOf(event.target));
    refreshNow(); // the address may be the same
  };
  return h("form.inline", { onsubmit },
    field("user", "User", { value: query.user }),
    field("dst", "Destination", { value: query.dst, placeholder: "host:port" }),
    select("rule", "Rule", ruleOptions(status, "Any"), query.rule),
    select("proto", "Protocol", protos, query.proto),
    field("src", "Client address", { value: query.src, placeholder: "Any" }),
    h("button.primary", "Explain"));
}

function verdicts({ rules, msg: whyNone }) {
  if (!rules?.length) return notice("bad", whyNone);
  return rules.map(({ rule, user, dst, allowed, reason, via, steps }) =>
    h("div.verdict",
      h("h3",
        allowed ? badge("good", "allowed") : badge("bad", reason ? `refused: ${reason}` : "refused"),
        h("span", user && [user, " "], dst && ["to ", code(dst), " "], `on rule ${rule}`, allowed && via && `, via ${via}`)),
      h("ol.steps", steps.map(({ step: name, result, msg }) => step(result, name, msg)))));
}

function step(result, name, message, remedy) {
  return h("li", { class: result },
    h("span.outcome", { role: "img", "aria-label": result }, icon(result)),
    h("b", name),
    h("div", message, remedy && h("div.remedy", remedy)));
}

function doctorForm(status, query) {
  const settle = (now) => {
    checkup = now;
    refreshNow();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    settle({ running: true });
    call("POST", "doctor", { query: { rule: valuesOf(event.target).check } }).then(
      (diagnosis) => settle({ diagnosis, at: Date.now() }),
      (error) => settle({ error }));
  };
  return h("form.inline", { onsubmit },
    select("check", "Rule", ruleOptions(status, "All rules"), query.check),
    h("button", { disabled: checkup.running }, checkup.running ? "Checking…" : "Run checks"));
}

function doctorResult() {
  const { error, diagnosis, at } = checkup;
  if (error) return notice("bad", error.message);
  if (!diagnosis) return h("footer", "Tries each tunnel, port, agent and target, and names the first that is broken. It takes up to 30 s.");
  const broken = diagnosis.checks.find((check) => check.result === "fail");
  return [
    broken ? notice("bad", h("b", `First broken hop: ${broken.subject}, ${broken.hop}. `), broken.remedy) : notice("good", "No hop is broken."),
    [...Map.groupBy(diagnosis.checks, (check) => check.subject)].map(([subject, checks]) =>
      h("div.verdict", h("h3", subject), h("ol.steps", checks.map(({ result, hop, msg, remedy }) => step(result, hop, msg, remedy))))),
    h("footer", `Checked at ${moment(at)}.`),
  ];
}

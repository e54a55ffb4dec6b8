// A pool of the Resource Guard: each rule's flows against its reserve and its cap.

import { link } from "../address.js";
import { h } from "../dom.js";
import { byName, count } from "../format.js";
import { bar, card, empty, fullness } from "../ui/parts.js";

const mostRules = 8;

export function poolCard(proto, pool) {
  const rules = Object.entries(pool.rules ?? {}).map(([name, flows]) => ({ name, flows }));
  const shared = rules.length > 1;
  const cap = shared ? pool.rule_cap : pool.total;
  const busiest = rules.sort((a, b) => b.flows - a.flows).slice(0, mostRules).sort(byName);
  const gauge = ({ name, flows }) =>
    h("li.gauge", { key: name },
      h("a", { href: link("flows", { rule: name }) }, name),
      bar(flows, cap, { tone: fullness(flows, cap), mark: pool.reserve }),
      h("span.number", count(flows), h("small", ` / ${count(cap)}`)));
  const inUse = h("span", { class: fullness(pool.in_use, pool.total) }, h("b", count(pool.in_use)), ` of ${count(pool.total)} flows`);
  return card(`${proto} pool`, inUse,
    rules.length > 0 ? h("ul.list", busiest.map(gauge)) : empty(`No rule takes ${proto}.`),
    shared && h("footer",
      h("span.mark-key"),
      `Each rule has ${count(pool.reserve)} in reserve, and a cap of ${count(cap)}.`,
      rules.length > mostRules && ` These are the busiest of ${count(rules.length)}.`));
}

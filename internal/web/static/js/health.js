// What a status says is wrong.

import { named } from "./format.js";

// problems returns { text, cause, rule }, of which only text is always there.
export function problems(status) {
  const { joined, panel, store_error: storeError } = status;
  return [
    ...named(status.tunnels)
      .filter((tunnel) => tunnel.state !== "up")
      .map(({ name, state, error }) => ({ text: `Tunnel ${name} is ${state}`, cause: error })),
    ...named(status.rules)
      .filter((rule) => rule.state === "pending" && !rule.node) // another node serves that one
      .map(({ name, error }) => ({ text: `Rule ${name} is pending`, cause: error, rule: name })),
    joined && !joined.connected && { text: "Not in touch with vpsd", cause: joined.error },
    ...Object.entries(joined?.declined ?? {}).map(([name, cause]) => ({ text: `This agent declines rule ${name}`, cause })),
    panel?.state === "down" && { text: "The panel is down", cause: panel.error },
    panel?.state === "up" && !Object.hasOwn(status.rules, "panel") && { text: "The panel's port is not open" },
    panel?.report_error && { text: "Usage does not reach the panel", cause: panel.report_error },
    ...(status.nodes ?? []).filter((node) => !node.alive).map(({ name }) => ({ text: `Node ${name} is silent` })),
    storeError && { text: "Usage is waiting in memory", cause: storeError },
  ].filter(Boolean);
}

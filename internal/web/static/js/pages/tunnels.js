// The tunnels and their peers; on a vpsd also the invites and the fleet.

import { addPhone, inviteAgent, removePeer, revokeInvite } from "../actions/peers.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, byName, named, size, until } from "../format.js";
import { polled } from "../refresh.js";
import { filters, search } from "../ui/filters.js";
import { addButton, badge, card, code, empty, factList, notice, partial, rowButton, stacked, state } from "../ui/parts.js";
import { table } from "../ui/table.js";

const mostInvites = 100;
// WireGuard gives up a session after this long without a handshake.
const sessionLife = 180_000;

export const tunnels = {
  path: "tunnels",
  title: "Tunnels",
  icon: "tunnels",
  sources: { invites: polled(2000, (_, signal) => get("invites", {}, signal)) },
  actions: ({ status }) => status.hub && [addButton("Invite agent", inviteAgent), addButton("Add phone", addPhone, { symbol: "phone", primary: true })],
  view({ status, query, invites = [] }) {
    const all = named(status.tunnels);
    return [
      status.hub && filters(search(query, "find", "Find a peer or its user")),
      all.length > 0 ? all.map((tunnel) => tunnelCard(tunnel, status, query)) : h("section.card", empty("There is no tunnel.")),
      invites.length > 0 && invitesCard(invites),
      status.nodes && card("Fleet", null, table({ columns: nodeColumns, rows: status.nodes })),
    ];
  },
};

export const tunnelState = (text) => state({ up: "good", connecting: "warn", down: "bad" }[text], text);

function tunnelCard(tunnel, { hub, failover }, query) {
  const isHub = tunnel.name === hub?.tunnel;
  const activeIn = Object.keys(failover ?? {}).filter((outbound) => failover[outbound] === tunnel.name);
  const facts = [
    isHub ? ["Endpoint", code(hub.endpoint)] : ["Local port", tunnel.listen_port],
    isHub && ["Addresses", code(hub.addresses.join(", "))],
    ["Public key", code(tunnel.public_key)],
    activeIn.length > 0 && ["In use by", activeIn.join(", ")],
  ].filter(Boolean);
  const agents = new Map(Object.entries(hub?.agents ?? {}));
  const peers = tunnel.peers.map((peer) => ({ name: "", ...peer, agent: agents.get(peer.name) })).sort(byName);
  const ifEmpty = empty(query.find ? "No peer matches." : "No peers yet. Add a phone or invite an agent.");
  return card(tunnel.name, tunnelState(tunnel.state),
    tunnel.error && notice("bad", tunnel.error),
    factList(facts),
    table({ columns: peerColumns, rows: peers, key: (peer) => peer.public_key, ifEmpty }),
    isHub && partial(peers.length, hub.peers, "peers", query.find ? "" : "Search for any other."));
}

const peerColumns = [
  { title: "Peer", kind: "lead", cell: peerCell },
  { title: "State", kind: "half", cell: peerState },
  { title: "Address", kind: "half", cell: (peer) => code(peer.endpoint) || h("span.idle", "unknown") },
  { title: "Handshake", cell: (peer) => ago(peer.last_handshake) },
  { title: "Sent", kind: "number", cell: (peer) => size(peer.sent) },
  { title: "Received", kind: "number", cell: (peer) => size(peer.received) },
  { title: "Actions", kind: "buttons", cell: ({ name }) => name && rowButton("Remove", name, () => removePeer(name)) },
];

function peerCell({ name, user, agent, public_key: key }) {
  if (!name) return code(key);
  return stacked([name, " ", agent && badge("idle", agent.ephemeral ? "ephemeral agent" : "agent")], `user ${user}`);
}

function peerState({ agent, last_handshake: handshake }) {
  if (agent?.node) return stacked(state("good", "at another node"), agent.node);
  if (agent) return agent.connected ? state("good", "connected") : state("warn", "away");
  return Date.now() - Date.parse(handshake) < sessionLife ? state("good", "connected") : state("idle", handshake ? "idle" : "never seen");
}

function invitesCard(invites) {
  const openFirst = invites.toSorted((a, b) => (b.state === "open") - (a.state === "open")).slice(0, mostInvites);
  return card("Invites", null, table({ columns: inviteColumns, rows: openFirst }), partial(openFirst.length, invites.length, "invites", '"wgft invite ls" lists all.'));
}

const inviteColumns = [
  { title: "Invite", kind: "lead", cell: ({ name, user }) => stacked(name, `user ${user}`) },
  { title: "State", cell: (invite) => state(invite.state === "open" ? "good" : "idle", invite.state) },
  { title: "Kind", cell: ({ reusable, ephemeral }) => (reusable ? "reusable" : "one-time") + (ephemeral ? ", ephemeral" : "") },
  { title: "Expires", cell: (invite) => invite.state === "open" && (invite.expires ? until(invite.expires) : "never") },
  { title: "Agents", kind: "number", cell: (invite) => invite.agents },
  { title: "Actions", kind: "buttons", cell: (invite) => invite.state === "open" && rowButton("Revoke", invite.name, () => revokeInvite(invite.name)) },
];

const nodeColumns = [
  { title: "Node", kind: "lead", cell: ({ name, self }) => [name, " ", self && badge("idle", "this one")] },
  { title: "State", kind: "half", cell: ({ alive }) => (alive ? state("good", "alive") : state("bad", "silent")) },
  { title: "Endpoint", kind: "half", cell: (node) => code(node.endpoint) },
  { title: "Version", cell: (node) => node.version },
  { title: "Last seen", kind: "number", cell: (node) => ago(node.last_seen) },
];

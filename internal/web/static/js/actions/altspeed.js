// The switch of the alt speed.

import { call } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { attempt } from "../ui/dialog.js";

export function altSpeedSwitch({ configured, on, by, until }) {
  const title = [by && `Switched by ${by}`, until && `until ${moment(until)}`].filter(Boolean).join(", ");
  const onclick = () => attempt(() => call("PUT", "alt-speed", { body: { on: !on } }));
  return configured && h("button.switch", { role: "switch", "aria-checked": String(on), title, onclick }, "Alt speed");
}

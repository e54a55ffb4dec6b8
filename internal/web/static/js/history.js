// The gateway's speeds since this tab was opened. The daemon keeps no such record.

const keptFor = 5 * 60_000;

// samples are { time, up, down }, oldest first. They outlive a reload.
export const samples = JSON.parse(sessionStorage.getItem("speeds") ?? "[]");

export function addSample({ up_speed, down_speed }) {
  const time = Date.now();
  samples.push({ time, up: up_speed, down: down_speed });
  while (samples[0].time < time - keptFor) samples.shift();
}

addEventListener("pagehide", () => sessionStorage.setItem("speeds", JSON.stringify(samples)));

// How data stays fresh: each source has a loop, which runs until its signal aborts.

const changes = new EventTarget();

// refreshNow cuts every loop's pause short, after an action has changed something.
export function refreshNow() {
  changes.dispatchEvent(new Event("change"));
}

// A loop rests at least this many times as long as its call took, so that a
// daemon under strain is asked less often.
const restFactor = 4;
const longestRest = 10_000;

// repeat runs load, which must not throw, every so many milliseconds.
export async function repeat(every, signal, load) {
  while (!signal.aborted) {
    const started = performance.now();
    await load();
    const took = performance.now() - started;
    await pause(Math.max(every - took, Math.min(took * restFactor, longestRest)));
  }
}

function pause(milliseconds) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      changes.removeEventListener("change", wake);
      resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    changes.addEventListener("change", wake);
  });
}

// polled is a source that asks the daemon again and again. A source is called
// with { query, signal, show, fail }, and hands each result to show.
export function polled(every, load) {
  return ({ query, signal, show, fail }) => repeat(every, signal, () => load(query, signal).then(show, fail));
}

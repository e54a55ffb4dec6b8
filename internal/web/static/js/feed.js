// The live feed of refusals.

import { stream } from "./api.js";

const retryAfter = 2000;

// refusalFeed is a source of the latest records that match filterOf(query), newest
// first. Each gets a key, which it keeps as it moves down the list.
export function refusalFeed(limit, filterOf = () => ({})) {
  return async ({ query, signal, show, fail }) => {
    while (!signal.aborted) {
      let records = [];
      let key = 0;
      try {
        for await (const batch of stream("refusals", { ...filterOf(query), limit, follow: true }, signal)) {
          const newest = batch.map((record) => ({ ...record, key: key++ })).reverse();
          records = [...newest, ...records].slice(0, limit);
          show(records);
        }
      } catch (error) {
        fail(error);
      }
      await new Promise((resolve) => setTimeout(resolve, retryAfter));
    }
  };
}

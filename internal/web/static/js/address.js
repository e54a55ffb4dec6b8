// The page and its filters are in the address, as #/flows?user=ann, so that any
// view can be linked to and the back button works.

import { queryString } from "./api.js";

export const link = (path, query) => `#/${path}${queryString(query)}`;

export function currentAddress() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  return { path, query: Object.fromEntries(new URLSearchParams(search)) };
}

// changeQuery adds no step to the history, since each key typed comes here.
export function changeQuery(changes) {
  const { path, query } = currentAddress();
  location.replace(link(path, { ...query, ...changes }));
}

// The pages. Each is a function of the URL's parameters that gives:
//   title, element
//   load(view)   fills the element; called again when the view changes, and while it is live
//   subject      for a page with a time range: the `where` and `kind` of the data that it opens on
//   refresh      for a page without one: the seconds between loads, if any

import { Problem } from "../lib/errors.js";
import { agentsPage } from "./agents.js";
import { fleetPage } from "./fleet.js";
import { gpuPage, migPage } from "./gpu.js";
import { hostPage } from "./host.js";
import { searchPage } from "./search.js";
import { welcomePage } from "./welcome.js";

export const MENU = [
  ["", "Fleet"],
  ["agents", "Agents"],
];

// With each page, the parameters that name its subject: another subject is another page.
const PAGES = new Map([
  ["", [fleetPage]],
  ["host", [hostPage, "host"]],
  ["gpu", [gpuPage, "uuid", "host", "gpu"]],
  ["mig", [migPage, "uuid"]],
  ["agents", [agentsPage]],
  ["search", [searchPage, "q"]],
]);

/** The page for a view: the one that is shown, if it still fits. */
export function openPage({ page, params, status }, shown) {
  if (!PAGES.has(page)) throw new Problem(`There is no page '${page}'.`);
  const empty = status.from === null && page !== "agents";
  const [make, ...names] = empty ? [welcomePage] : PAGES.get(page);
  const key = JSON.stringify([make.name, names.map((name) => params[name])]);
  return key === shown?.key ? shown : { ...make(params), key };
}

// The pages. Each is a function of the URL's parameters that gives:
//   title, element
//   load(view)   fills the element; called again when the view changes, and while it is live
//   subject      for a page with a time range: the `where` and `kind` of the data that it opens on
//   dates(view)  or, in its place: the `from`, `to` and `live` of all that the page can show
//   refresh      the seconds between loads, for a live range or a page without one

import {Problem} from "../lib/route.js"
import {agentsPage} from "./agents.js"
import {capacityPage} from "./capacity.js"
import {fleetPage} from "./fleet.js"
import {gpuPage, migPage} from "./gpu.js"
import {hostPage} from "./host.js"
import {jobPage} from "./job.js"
import {jobsPage} from "./jobs.js"
import {searchPage} from "./search.js"
import {usagePage} from "./usage.js"
import {welcomePage} from "./welcome.js"

export const MENU = [
	["", "Fleet"],
	["jobs", "Jobs"],
	["usage", "Usage"],
	["capacity", "Capacity"],
	["agents", "Agents"]
]

// With each page, the parameters that name its subject: another subject is another page.
const PAGES = new Map([
	["", [fleetPage]],
	["host", [hostPage, "host"]],
	["gpu", [gpuPage, "uuid", "host", "gpu"]],
	["mig", [migPage, "uuid"]],
	["jobs", [jobsPage]],
	["job", [jobPage, "id", "cluster", "at", "attempt"]],
	["usage", [usagePage]],
	["capacity", [capacityPage]],
	["agents", [agentsPage]],
	["search", [searchPage, "q"]]
])

const HARDWARE = new Set(["", "host", "gpu", "mig"])

/** The page for a view: the one that is shown, if it still fits. */
export function openPage({page, params, status}, shown) {
	if (!PAGES.has(page)) throw new Problem(`There is no page '${page}'.`)
	// A scheduler's records alone fill every page but those of the hardware.
	const filled = page === "agents" || status.from !== null || (status.jobs && !HARDWARE.has(page))
	const [make, ...names] = filled ? PAGES.get(page) : [welcomePage]
	const key = JSON.stringify([make.name, names.map(name => params[name])])
	return key === shown?.key ? shown : {...make(params), key}
}

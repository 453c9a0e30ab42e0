// The pages. Each is a function of the URL's parameters that gives:
//   title, element
//   load(view)   fills the element; called again when the view changes, and while it is live
//   subject      for a page with a time range: the `where` and `kind` of the data that it opens on
//   dates(view)  or, in its place: the `from`, `to` and `live` of all that the page can show
//   refresh      the seconds between loads, for a live range or a page without one
//   paced        all of it is loaded in parts, which keep their own pace: see View.part
//   timeless     it shows no times, and so states no zone

import {Problem} from "../lib/route.js"

const MENU = [
	["", "Fleet"],
	["alerts", "Alerts"],
	["jobs", "Jobs"],
	["fabric", "Fabric"],
	["runs", "Runs"],
	["usage", "Usage"],
	["capacity", "Capacity"],
	["agents", "Agents"]
]

const OPERATORS = new Set(["alerts", "incident", "agents"])

export const menuFor = isPrivate => MENU.filter(([page]) => !(isPrivate && OPERATORS.has(page)))

// The entry of the menu that a page is under, where that is not its own.
const UNDER = {
	host: "",
	gpu: "",
	mig: "",
	nic: "",
	port: "fabric",
	incident: "alerts",
	job: "jobs",
	run: "runs",
	compare: "runs"
}

export const entryOf = page => (Object.hasOwn(UNDER, page) ? UNDER[page] : page)

// Each page's file, which is fetched when it is first opened; its function there; and the parameters
// that name its subject: another subject is another page.
const PAGES = new Map([
	["", ["fleet", "fleetPage"]],
	["host", ["host", "hostPage", "host"]],
	["gpu", ["gpu", "gpuPage", "uuid", "host", "gpu"]],
	["mig", ["gpu", "migPage", "uuid"]],
	["jobs", ["jobs", "jobsPage"]],
	["job", ["job", "jobPage", "id", "cluster", "at", "attempt"]],
	["fabric", ["fabric", "fabricPage"]],
	["port", ["port", "portPage", "port"]],
	["nic", ["port", "nicPage", "nic"]],
	["runs", ["runs", "runsPage"]],
	["run", ["run", "runPage", "id"]],
	["compare", ["compare", "comparePage", "ids"]],
	["usage", ["usage", "usagePage"]],
	["capacity", ["capacity", "capacityPage"]],
	["alerts", ["alerts", "alertsPage"]],
	["incident", ["incident", "incidentPage", "id"]],
	["agents", ["agents", "agentsPage"]],
	["search", ["search", "searchPage", "q"]]
])

const HARDWARE = new Set(["", "host", "gpu", "mig", "fabric", "port", "nic"])
const NEED_NO_DATA = new Set(["alerts", "incident", "runs", "run", "compare", "agents"])
const failed = new Set()

/** The page for a view: the one that is shown, if it still fits. */
export async function openPage({page, params, status}, shown) {
	if (!PAGES.has(page)) throw new Problem(`There is no page '${page}'.`)
	if (status.private && OPERATORS.has(page)) throw new Problem("This page is for those who may see every job.")
	// A scheduler's records alone fill every page but those of the hardware.
	const filled = NEED_NO_DATA.has(page) || status.from !== null || (status.jobs && !HARDWARE.has(page))
	const [file, make, ...names] = filled ? PAGES.get(page) : ["welcome", "welcomePage"]
	const key = JSON.stringify([make, names.map(name => params[name])])
	return key === shown?.key ? shown : Object.assign((await fetchPage(file))[make](params), {key})
}

async function fetchPage(file) {
	// A browser never fetches a failed module again, so the second try starts the dashboard anew.
	if (failed.has(file)) location.reload()
	try {
		return await import(`./${file}.js`)
	} catch (error) {
		if (!(error instanceof TypeError)) throw error
		failed.add(file)
		throw new Problem("The server did not send this page.", true)
	}
}

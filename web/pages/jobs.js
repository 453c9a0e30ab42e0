import {get} from "../lib/api.js"
import {box, div, fill, h} from "../lib/dom.js"
import {FINDINGS, allDates} from "../lib/jobs.js"
import {Problem, change, changed} from "../lib/route.js"
import {keep, recall} from "../lib/stored.js"
import {DAY} from "../lib/time.js"
import {jobColumns} from "../ui/joblist.js"
import {Choice, chips, filtersOf, heading} from "../ui/parts.js"
import {Table} from "../ui/table.js"

const FILTERS = "user account workflow partition cluster model host name".split(" ")
const STATES = "RUNNING PENDING COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY ENDED".split(" ")
const MOST = 10_000 // in one answer

export function jobsPage() {
	const whose = h("div", {class: "segments", role: "group", "aria-label": "Whose"})
	const name = h("input", {placeholder: "Your user name", "aria-label": "Your user name"})
	const onsubmit = event => {
		event.preventDefault()
		keep("user", name.value.trim())
		change({user: name.value.trim(), me: null})
	}
	const asking = h("form", {class: "tools", onsubmit, hidden: true}, name, h("button", {}, "Remember me"))
	const active = box("tools")
	const [state, finding] = [new Choice("State", "state"), new Choice("Finding", "finding")]
	const by = h(
		"select",
		{"aria-label": "Filter by"},
		FILTERS.map(name => h("option", {value: name}, name === "account" ? "team" : name))
	)
	const wanted = h("input", {type: "search", placeholder: "is…", "aria-label": "Filter value"})
	const narrow = event => {
		event.preventDefault()
		change({[by.value]: wanted.value.trim()})
		wanted.value = ""
	}
	const filter = h("form", {class: "choice", onsubmit: narrow}, by, wanted)
	const tools = [state, finding, filter]
	const table = new Table("jobs", "List", {empty: "No job matches.", rows: 50, tools})
	const head = box("heading", heading("Jobs"), whose, asking, active)

	/** @param {View} view */
	async function load(view) {
		const {params, range} = view
		const me = recall("user")
		const mine = params.me || (me && params.user === me)
		const tab = (text, chosen, params) => h("a", {href: changed(params), "aria-current": chosen ? "true" : null}, text)
		fill(
			whose,
			tab("All jobs", !mine, {user: null, me: null}),
			tab("My jobs", mine, me ? {user: me, me: null} : {me: "ask"}),
			me && mine && tab("Change name", false, {me: "ask"})
		)
		const opening = asking.hidden
		asking.hidden = !params.me
		if (opening && params.me) name.focus()
		fill(active, chips(filtersOf(params, FILTERS)))
		const states = [...new Set([...STATES, params.state ?? STATES[0]])]
		state.show([["", "any"], ...states.map(one => [one, one.toLowerCase()])], params.state ?? "")
		finding.show([["", "any"], ["waste", "any waste"], ...FINDINGS], params.finding ?? "")

		const columns = jobColumns(view, "_in_range")
		const where = filtersOf(params, [...FILTERS, "state", "finding"])
		const ask = {from: range.from, to: range.to, where, sort: table.orderKey(columns)}
		const limit = Math.min(MOST, table.limit)
		const {jobs, more, current} = await view.get("jobs", {...ask, limit})
		const note = current ? "GPU-hours are those inside the range" : "Some figures are still being worked out"
		table.show(view, columns, jobs, note, {more: more && limit < MOST, all: () => all(ask)})
	}

	const dates = view => allDates(view, 7 * DAY)
	return {title: "Jobs", element: div(head, table), dates, refresh: 10, load}
}

async function all(ask) {
	const {jobs, more} = await get("jobs", {...ask, limit: MOST})
	if (more) throw new Problem(`A download takes ${MOST} jobs at most; "fastcol jobs" takes any.`)
	return jobs
}

import {box, div, fill, h} from "../lib/dom.js"
import {count, duration, number, share} from "../lib/format.js"
import {OWNERS, allDates} from "../lib/jobs.js"
import {changed, listed} from "../lib/route.js"
import {Candidates, pair, rangeColumn} from "../ui/candidates.js"
import {Panels, linesPanel} from "../ui/panels.js"
import {Choice, bar, chips, filtersOf, heading, link, muted, section, tile} from "../ui/parts.js"
import {Table, durationColumn, longColumn, numberColumn, percentColumn, textColumn} from "../ui/table.js"

const FILTERS = [...Object.keys(OWNERS), "cluster", "model"]

/** @type {[title: string, name: string, usual: string, options: any[]][]} */
const CHOICES = [
	["Plan for each", "by", "account", Object.entries(OWNERS)],
	["95% of jobs start within", "wait", "1h", ["1m", "10m", "30m", "1h", "4h", "12h", "1d"]],
	["GPUs in a node", "node_gpus", "8", ["1", "2", "4", "8", "16"]],
	["Buy for up to", "ahead", "12", [1, 3, 6, 12].map(n => [`${n}`, count(n, "month")])]
]

export function capacityPage() {
	const choices = CHOICES.map(([title, name, usual, options]) => ({menu: new Choice(title, name), name, usual, options}))
	const menus = box(
		"tools",
		choices.map(({menu}) => menu)
	)
	const plans = new Table("plans", "GPUs needed", {rows: 16, empty: "No GPU job is known in this range."})
	const [about, notes] = [div(), div()]
	const demand = new Panels()
	const bounds = new Table("bounds", "What bound the work")
	const candidates = new Candidates()
	const chosen = div(about, demand, candidates, bounds, notes)
	const active = box("tools")
	const head = box("heading", heading("Capacity"), menus, active)
	let known = {}

	/** @param {View} view */
	async function load(view) {
		const where = filtersOf(view.params, FILTERS)
		const ask = {...view.range.params, tz: view.zone.name, where, candidate: listed(view.params.candidates)}
		fill(active, chips(where))
		for (const {menu, name, usual, options} of choices) {
			ask[name] = view.params[name] ?? usual
			menu.show(
				options.map(one => (Array.isArray(one) ? one : [one, one])),
				ask[name]
			)
		}
		// Choosing another row needs no new replay.
		const key = JSON.stringify(ask)
		if (key !== known.key || view.refreshing) known = {key, ...(await view.get("plan", ask))}
		page.refresh = known.current ? 600 : 5
		const id = plan => JSON.stringify([plan.model, plan.group, known.pools.includes(plan)])
		const name = plan => (known.pools.includes(plan) ? "All, in one pool" : (plan.group ?? "(none)"))
		const rows = known.pools.flatMap(pool => [pool, ...known.groups.filter(plan => plan.model === pool.model)])
		const plan = rows.find(plan => id(plan) === view.params.plan) ?? rows[0]
		const show = row =>
			h(
				"span",
				{class: !known.pools.includes(row) && "child"},
				row === plan ? h("b", {}, name(row)) : link(changed({plan: id(row)}), name(row))
			)
		const left = [
			known.omitted > 0 && `${known.omitted} smaller groups left out. `,
			known.unsized_jobs > 0 && `${known.unsized_jobs} jobs of unknown size left out. `,
			!known.current && "Some figures are still being worked out"
		]
		plans.show(view, [{title: OWNERS[known.by], value: name, show}, ...PLAN], rows, left)
		chosen.hidden = !plan
		if (plan) showPlan(view, plan, `${name(plan)}: ${plan.model ?? "unknown model"}`)
	}

	function showPlan(view, plan, title) {
		const {running, means, peaks, mean, running_mean} = plan.demand
		view.onResolution({step: known.step})
		const isTeam = known.by === "account" && plan.group != null
		const inner = isTeam && link(changed({account: plan.group, by: "workflow", plan: null}), "Plan its workflows")
		fill(about, section(title, inner, box("tiles above", tilesOf(plan))))
		const lines = [
			{name: "Running", mean: running, overall: {mean: running_mean}},
			{name: "With the queue", mean: means, min: running, max: peaks, overall: {mean}},
			{name: "Needed", style: 5, mean: running.map(() => plan.needed?.gpus), overall: {mean: plan.needed?.gpus}}
		]
		demand.show(view, [linesPanel("Demand in GPUs", known, lines, "", {height: 170})])
		const limits = Object.entries(plan.bound).map(([name, shares]) => ({name, ...shares}))
		const columns = [
			{title: "Limit", value: row => row.name.replace("_", " ")},
			percentColumn("Bound", "bound"),
			percentColumn("Unknown", "unknown"),
			longColumn("Rule", row => known.rules[row.name])
		]
		bounds.show(view, columns, limits, "Shares of its GPU-hours")
		candidates.show(view, plan)
		const {bins, unknown} = plan.memory
		const sizes = bins
			.filter(bin => bin.share)
			.map(({up_to_gib: most, share}, i, all) => [
				most ? `up to ${most} GiB` : "more",
				share,
				`heat${Math.ceil((7 * (i + 1)) / all.length) - 1}`
			])
		const card = (title, content) => section(title, null, box("card stack", content))
		fill(
			notes,
			card("Peak GPU memory, by share of GPU-hours", bar([...sizes, ["unknown", unknown, "missing"]])),
			card(
				"Assumptions",
				known.assumptions.map(text => muted(text))
			)
		)
	}

	const element = div(head, plans, chosen)
	const page = {title: "Capacity", element, dates: allDates, load}
	return page
}

function tilesOf({needed, installed, reclaim, forecast, observed_wait_p95_s: waited}) {
	const month = ({ahead, gpus}) => tile(`Needed in ${count(ahead, "month")}`, pair(gpus), "GPUs, 80% interval")
	return [
		needed && [
			tile("GPUs needed", number(needed.gpus), [
				count(needed.nodes, "node"),
				installed && `; the fleet has ${count(installed, "GPU")}`
			]),
			tile("They would be allocated", share(needed.allocated), "of the time"),
			tile("95% would start within", duration(needed.wait_p95_s), waited != null && `it was ${duration(waited)}`)
		],
		tile(
			"If reclaimed",
			number(reclaim.gpus),
			reclaim.gpus != null && `GPUs, without ${number(reclaim.gpu_hours)} idle GPU-h`
		),
		forecast.refused ? tile("Forecast", null, forecast.refused) : forecast.months.map(month)
	]
}

const PLAN = [
	numberColumn("Needed", plan => plan.needed?.gpus),
	textColumn("Model", "model"),
	numberColumn("If reclaimed", plan => plan.reclaim.gpus),
	rangeColumn("Next month", plan => plan.forecast.months[0]?.gpus),
	numberColumn("GPU-hours", "gpu_hours"),
	...Object.entries({median: "Median demand", p95: "95th pct.", peak: "Peak"}).map(([name, title]) =>
		numberColumn(title, plan => plan.demand[name])
	),
	durationColumn("95% waited", "observed_wait_p95_s")
]

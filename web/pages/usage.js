import {box, div, fill} from "../lib/dom.js"
import {number, quantity, share} from "../lib/format.js"
import {OWNERS, allDates} from "../lib/jobs.js"
import {changed} from "../lib/route.js"
import {DAY, HOUR} from "../lib/time.js"
import {Panels, linesPanel} from "../ui/panels.js"
import {Choice, approximate, bar, chips, filtersOf, heading, link, muted, section, tile} from "../ui/parts.js"
import {Table, numberColumn, percentColumn} from "../ui/table.js"
import {hourlyUsage, usageLine} from "../ui/trends.js"

const GROUPS = {...OWNERS, cluster: "Cluster", model: "Model"}
const PARTS = ["active", "idle", "unallocated", "unavailable", "unobserved"]
const SHADES = ["heat5", "throttle", "heat1", "muted", "missing"]
const MOST_STEPS = 200

const hours = name => row => row[`${name}_gpu_hours`]

export function usagePage() {
	const grouping = new Choice("Group by", "by")
	const [active, tiles, parts] = [div(), box("tiles"), box("card")]
	const trend = new Panels()
	const table = new Table("usage", "GPU-hours", {tools: grouping, rows: 25})
	const element = div(
		[box("heading", heading("Usage"), active), tiles],
		[section("Where the GPU-hours went", null, parts), table],
		section("Over time", null, trend)
	)

	async function load(view) {
		const by = view.params.by ?? "account"
		const where = filtersOf(view.params, Object.keys(GROUPS))
		const length = view.range.to - view.range.from
		const step = [HOUR, 6 * HOUR, DAY].find(s => length / s <= MOST_STEPS) ?? 30 * DAY
		const {live, from, to} = view.range
		const [usage, series] = await Promise.all([
			hourlyUsage(view, {by, where, ...(!live && {from, to})}),
			hourlyUsage(view, {by: "cluster", where, step: `${step}s`})
		])
		const {total, rows} = usage
		view.onResolution({step})
		grouping.show(Object.entries(GROUPS), by)
		fill(active, chips(where), total.approximate && approximate())
		fill(tiles, tilesOf(total))
		const known = PARTS.map((name, i) => [name, total.shares[name], SHADES[i], hours(name)(total)])
		fill(parts, bar(known.filter(([, value]) => value != null)), unsized(total))
		const note = view.zone.span(usage.from, usage.to)
		table.show(view, columnsOf(view, by, where, rows), rows, note)
		const line = (name, style) => ({name, style, ...usageLine(series.total, `${name.toLowerCase()}_gpus`)})
		const lines = [line("Available", 2), line("Allocated", 5), line("Active", 0)]
		trend.show(view, [linesPanel("GPUs", {...series, step}, lines, "", {height: 170})])
	}

	return {title: "Usage", element, dates: view => allDates(view, 30 * DAY), refresh: 60, load}
}

const isUnsized = total => total.installed_gpu_hours == null && total.uncounted_gpu_hours > 0

function unsized(total) {
	const text =
		`The fleet's size is unknown: jobs had ${number(total.uncounted_gpu_hours)} GPU-hours on GPUs that neither report ` +
		"nor are in an inventory. fastcol import takes one, with the columns host,gpus,model."
	return isUnsized(total) && div(muted(text))
}

function tilesOf(total) {
	const step = (name, of) => {
		const [value, part] = [hours(name.toLowerCase())(total), total[`${name.toLowerCase()}_of_${of}`]]
		if (value == null && name !== "Active" && isUnsized(total)) return tile(name, "unknown")
		return tile(name, number(value), ["GPU-h", part != null && `, ${share(part)} of ${of}`])
	}
	return [
		step("Installed"),
		step("Available", "installed"),
		step("Allocated", "available"),
		step("Active", "allocated"),
		tile("Energy", quantity(total.energy_kwh, "kWh")),
		total.cost != null && tile("Cost", number(total.cost), `${number(total.idle_cost)} of it idle`)
	]
}

function columnsOf(view, by, where, rows) {
	const name = row => (row.no_job ? "(no job)" : row.labels[by])
	const own = row => row.labels[by] && {[by]: row.labels[by]}
	const inner = by === "account" ? "user" : by === "user" ? "workflow" : "account"
	const jobs = row => view.link("jobs", {...where, ...own(row), "jobs.sort": "-Idle GPU-h"})
	const line = title => numberColumn(title, hours(title.toLowerCase()))
	const telling = rows.length > 1 ? rows.filter(row => !row.no_job) : rows
	const figures = [
		...["Installed", "Unavailable", "Unallocated", "Allocated", "Unobserved"].map(line),
		// Hours by the two bases are never ranked against each other.
		...Object.entries({sm_active: "SM", gpu_util: "util."}).flatMap(([basis, short]) =>
			["Active", "Idle"].map(title => numberColumn(`${title} by ${short}`, hours(`${title.toLowerCase()}_by_${basis}`)))
		),
		percentColumn("Coverage", "coverage"),
		numberColumn("Energy", "energy_kwh", "kWh"),
		numberColumn("Cost", "cost"),
		numberColumn("Idle cost", "idle_cost")
	]
	return [
		{
			title: GROUPS[by],
			value: name,
			show: row => [
				own(row)
					? [link(changed({...own(row), by: inner}), name(row)), muted(" · "), link(jobs(row), "jobs")]
					: (name(row) ?? `(no ${GROUPS[by].toLowerCase()})`),
				row.approximate && [" ", approximate()]
			]
		},
		...figures.map(column => ({...column, csvOnly: !telling.some(row => column.value(row) != null)})),
		{title: "Approximate", value: row => row.approximate, csvOnly: true}
	]
}

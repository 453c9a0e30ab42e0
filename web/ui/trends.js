// The fleet's allocated, busy and SM-active trends.

import {natural} from "../lib/format.js"
import {BASES} from "../lib/jobs.js"
import {seriesOf, sum, summary} from "../lib/metrics.js"
import {HOUR} from "../lib/time.js"
import {linesPanel, metricPanel, notes} from "./panels.js"

const LONG_S = 6 * HOUR
const JOBS_LAG_S = 60 // until agents tell of them, the latest seconds seem to be in no job

/** Usage over the range, or over a long one's whole hours, which the server has cached. */
export function hourlyUsage(view, params) {
	const {from, to} = view.range
	const told = {from, to: Math.max(from + 1, Math.min(to, view.now - JOBS_LAG_S))}
	const range = to - from < LONG_S ? told : {from: from - (from % HOUR), to: to - (to % HOUR)}
	return view.get("usage", {...range, tz: view.zone.name, ...params})
}

/** A figure of some of usage's rows together, step by step. Null where none has it. */
export const stepsOf = ({times}, rows, figure) =>
	times.map((_, i) => {
		const known = rows.map(row => row.steps[`${figure}_gpu_hours`][i]).filter(n => n != null)
		return known.length ? sum(known) : null
	})

const edgesOf = ({times, to}) => [...times, to]

/** GPU-hours in each step as a mean number of GPUs. */
export function asGpus(answer, hours) {
	const edges = edgesOf(answer)
	return hours.map((n, i) => n && (n * HOUR) / (edges[i + 1] - edges[i]))
}

const percent = (parts, wholes) => parts.map((n, i) => (n != null && wholes[i] ? (100 * n) / wholes[i] : null))

/** Lines of the share of GPUs in jobs, in the colours of the trend's groups. */
export async function allocation(view, trend, by) {
	const {jobs} = view.status
	if (!jobs || (by && by !== "cluster" && by !== "model")) return []
	const groups = trend.series.filter(series => series.metric === "gpu_util")
	const within = group => row => !by || row.labels[by] === group.labels[by]
	const ask = {by: by ?? "cluster", step: `${Math.max(trend.step, HOUR)}s`}
	const usage = await hourlyUsage(view, ask)
	const edges = edgesOf(usage)
	const title = trend.step < HOUR ? "Allocated, hourly" : "Allocated"
	return groups.map((group, style) => {
		const steps = figure => stepsOf(usage, usage.rows.filter(within(group)), figure)
		const mean = percent(steps("allocated"), steps("installed")).map((value, i) =>
			edges[i + 1] > jobs.from ? value : null
		)
		return {title, edges, mean, ...(by ? {name: group.labels[by] ?? `no ${by}`, style} : {name: title, style: 5})}
	})
}

/** One chart of all three, or a chart of each with a line for each group. */
export function trendPanels(view, trend, allocated, by) {
	const present = Object.keys(BASES).filter(name => seriesOf(trend, name).length)
	if (by || (present.length < 2 && !view.status.jobs)) {
		const options = {wide: true, height: by ? 96 : 190}
		const each = present.map(name => metricPanel(view, trend, name, options))
		return [
			...each,
			linesPanel(allocated[0]?.title, {...trend, step: Math.max(trend.step, HOUR)}, allocated, "%", options)
		]
	}
	const lines = present.map((metric, i) => {
		const [series] = seriesOf(trend, metric)
		const name = metric === "gpu_util" ? "Busy" : "SM-active"
		return {name, style: i, mean: series.mean, overall: summary([series])}
	})
	const title = "Allocated, busy and SM-active"
	const panel = linesPanel(title, trend, [...allocated, ...lines], "%", {wide: true, height: 190})
	const last = present.at(-1)
	return [panel && {...panel, notes: notes(trend, last, BASES[last])}]
}

/** Teams are not labels of the hardware, so long ranges come from the usage report. */
export async function teamPanels(view, {step, from, to}) {
	const options = {wide: true, height: 96}
	const usage = await hourlyUsage(view, {by: "account", step: `${Math.max(step, HOUR)}s`})
	usage.step = Math.max(step, HOUR)
	const teams = usage.rows.filter(row => !row.no_job)
	// In the query's order, so that a team keeps its colour.
	if (to - from < LONG_S) teams.sort((a, b) => natural(a.labels.account, b.labels.account))
	const panel = (title, unit, meanOf) => {
		const line = row => ({name: row.labels.account ?? "no team", mean: meanOf(figure => stepsOf(usage, [row], figure))})
		return linesPanel(title, usage, teams.map(line), unit, options)
	}
	const activity = basis => steps => {
		const [active, idle] = [steps(`active_by_${basis}`), steps(`idle_by_${basis}`)]
		return percent(
			active,
			active.map((n, i) => n + idle[i])
		)
	}
	const allocated = panel("GPUs allocated", "", steps => asGpus(usage, steps("allocated")))
	if (to - from >= LONG_S)
		return [
			allocated,
			panel("SM activity", "%", activity("sm_active")),
			panel("Utilisation of GPUs without SM activity", "%", activity("gpu_util"))
		]
	const answer = await view.series({metric: Object.keys(BASES), by: "account"})
	answer.series = answer.series.filter(series => series.labels.account)
	return [allocated, ...Object.keys(BASES).map(name => metricPanel(view, answer, name, options))]
}

// The fleet's allocated, busy and SM-active trends.

import {natural} from "../lib/format.js"
import {BASES} from "../lib/jobs.js"
import {seriesOf} from "../lib/metrics.js"
import {HOUR} from "../lib/time.js"
import {linesPanel, metricPanel, notes} from "./panels.js"

const LONG_S = 6 * HOUR
const JOBS_LAG_S = 60 // until agents tell of them, the latest seconds seem to be in no job

/** Usage over the range, or over a long one's whole hours, which the server has cached.
 * @param {View} view */
export function hourlyUsage(view, params, since = 0) {
	const [from, to] = [Math.max(since, view.range.from), view.range.to]
	const told = {from, to: Math.max(from + 1, Math.min(to, view.now - JOBS_LAG_S))}
	const range = to - from < LONG_S ? told : {from: from - (from % HOUR), to: to - (to % HOUR)}
	return view.get("usage", {...range, tz: view.zone.name, ...params})
}

/** A figure of usage's total or of a row, as a chart's line. */
export function usageLine(row, figure, factor = 1) {
	const scaled = n => n && n * factor
	return {mean: row.steps[figure].map(scaled), overall: {mean: scaled(row[figure])}}
}

/** Lines of the share of GPUs in jobs, in the colours of the trend's groups.
 * @param {View} view */
export async function allocation(view, trend, by) {
	const {jobs} = view.status
	if (!jobs || jobs.from >= view.range.to || (by && by !== "cluster" && by !== "model")) return []
	// Before the first job that is known, allocation is unknown.
	const since = jobs.from - (jobs.from % HOUR)
	const usage = await hourlyUsage(view, {by: by ?? "cluster", step: `${Math.max(trend.step, HOUR)}s`}, since)
	const title = trend.step < HOUR ? "Allocated, hourly" : "Allocated"
	const line = row => ({title, edges: [...usage.times, usage.to], ...usageLine(row, "allocated_of_installed", 100)})
	if (!by) return [{...line(usage.total), name: title, style: 5}]
	return trend.series
		.filter(series => series.metric === "gpu_util")
		.flatMap(({labels}, style) => {
			const row = usage.rows.find(row => row.labels[by] === labels[by])
			return row ? {...line(row), name: labels[by] ?? `no ${by}`, style} : []
		})
}

/** One chart of all three, or a chart of each with a line for each group.
 * @param {View} view */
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
		return {name, style: i, mean: series.mean, overall: series.overall}
	})
	const title = "Allocated, busy and SM-active"
	const panel = linesPanel(title, trend, [...allocated, ...lines], "%", {wide: true, height: 190})
	const last = present.at(-1)
	return [panel && {...panel, notes: notes(trend, last, BASES[last])}]
}

/** Teams are not labels of the hardware, so long ranges come from the usage report.
 * @param {View} view */
export async function teamPanels(view, {step, from, to}) {
	const options = {wide: true, height: 96}
	step = Math.max(step, HOUR)
	const usage = {...(await hourlyUsage(view, {by: "account", step: `${step}s`})), step}
	const teams = usage.rows.filter(row => !row.no_job)
	// In the query's order, so that a team keeps its colour.
	if (to - from < LONG_S) teams.sort((a, b) => natural(a.labels.account, b.labels.account))
	const panel = (title, unit, figure) => {
		const line = row => ({name: row.labels.account ?? "no team", ...usageLine(row, figure)})
		return linesPanel(title, usage, teams.map(line), unit, options)
	}
	const allocated = panel("GPUs allocated", "", "allocated_gpus")
	if (to - from >= LONG_S)
		return [
			allocated,
			panel("SM activity", "%", "activity_by_sm_active"),
			panel("Utilisation of GPUs without SM activity", "%", "activity_by_gpu_util")
		]
	const answer = await view.series({metric: Object.keys(BASES), by: "account"})
	answer.series = answer.series.filter(series => series.labels.account)
	return [allocated, ...Object.keys(BASES).map(name => metricPanel(view, answer, name, options))]
}

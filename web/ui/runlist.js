// Runs as rows of a table.

import {h} from "../lib/dom.js"
import {quantity} from "../lib/format.js"
import {STEP_TIME, metricNames, own, precise, runLink, setting, titleOf} from "../lib/runs.js"
import {badge, link, muted} from "./parts.js"
import {durationColumn, numberColumn, textColumn, timeColumn} from "./table.js"

const STATES = {running: "active", failed: "fault", dead: "fault"}
const WHY = {dead: "Its workers fell silent without finishing"}

export const runState = ({state}) => badge(state, STATES[state] ?? "", WHY[state])

const runName = (view, run) => [link(runLink(view, run), run.name), " ", muted(run.id)]

/** A figure that rests on part of a run's GPUs or time says so. */
function costColumn(title, name, unit = "") {
	const isMeasured = name === "energy_kwh" || name === "sm_active"
	const isRough = run => run[name] != null && (run.partial || (isMeasured && (run.approximate || run.coverage < 0.9)))
	const show = run => [isRough(run) && "≈ ", quantity(run[name], unit)]
	return {...numberColumn(title, name, unit), show}
}

export const costNote = runs => runs.some(run => run.gpu_hours) && "≈ prorated, or from part of a run's GPUs or time"

/** Each column's `key` is the server's name for its order. */
export function runColumns(view, runs, metrics, settings, before = _run => null) {
	const start = {...timeColumn(view, "Start", "start"), show: run => view.zone.brief(run.start, view.now)}
	const some = name => runs.some(run => run[name] != null)
	return [
		{...textColumn("Run", "name", run => [before(run), " ", runName(view, run)]), key: "name"},
		{...textColumn("id", "id"), csvOnly: true},
		{...textColumn("User", "user"), key: "user"},
		{...textColumn("State", "state", runState), key: "state"},
		{...start, key: "start"},
		{...durationColumn("Took", "duration_s"), key: "duration"},
		numberColumn("Step", "step"),
		some("mean_step_s") && numberColumn("Step time", "mean_step_s", "s"),
		...metrics.map(name => ({
			...numberColumn(titleOf(name), run => own(run.metrics, name), "", precise),
			key: `metric.${name}`
		})),
		some("gpu_hours") && costColumn("GPU-h", "gpu_hours"),
		some("energy_kwh") && costColumn("Energy", "energy_kwh", "kWh"),
		some("sm_active") && costColumn("SM activity", "sm_active", "%"),
		some("mfu") && costColumn("MFU", "mfu", "%"),
		...settings.map(name => ({...textColumn(name, run => setting(own(run.config, name))), key: `config.${name}`})),
		{...textColumn("Job", "job"), csvOnly: true},
		{...textColumn("commit", "commit"), csvOnly: true}
	].filter(Boolean)
}

export function showRuns(table, view, runs) {
	const metrics = metricNames(runs).filter(name => name !== STEP_TIME)
	table.show(view, runColumns(view, runs, metrics.slice(0, 1), []), runs, costNote(runs))
	table.element.hidden = !runs.length
}

export const patch = text => h("pre", {class: "card scroller"}, text)

// Jobs as rows of a table.

import {h} from "../lib/dom.js"
import {FINDINGS, OWNERS, WASTE, jobLink} from "../lib/jobs.js"
import {badge} from "./parts.js"
import {durationColumn, linkColumn, numberColumn, textColumn, timeColumn} from "./table.js"

const FAILED = /FAIL|TIMEOUT|OUT_OF_MEMORY/

export const stateBadge = state =>
	state &&
	badge(state.toLowerCase().replaceAll("_", " "), FAILED.test(state) ? "fault" : state === "RUNNING" ? "active" : "")

export const findingBadge = kind => badge(FINDINGS.get(kind) ?? kind, WASTE.includes(kind) ? "caution" : "")

/** A figure by one basis must not pass for one by the other. */
function withBasis(column) {
	const mark = row => row.basis !== "sm_active" && column.value(row) != null && "*"
	return {...column, show: row => [column.show(row), h("sup", {}, mark(row))]}
}

export const BASIS_NOTE = "* by utilisation, for want of SM activity"

const ownerColumn = (view, name) => linkColumn(OWNERS[name], name, row => view.link("jobs", {[name]: row[name]}))

export function showJobs(table, view, jobs, more) {
	table.show(view, jobColumns(view), jobs, [more && `The latest ${jobs.length}. `, BASIS_NOTE])
	table.element.hidden = !jobs.length
}

/** Each column's `key` is the server's name for its order. */
export function jobColumns(view) {
	const columns = {
		id: linkColumn("Job", "job", job => jobLink(view, job)),
		name: textColumn("Name", "name"),
		user: ownerColumn(view, "user"),
		account: ownerColumn(view, "account"),
		state: textColumn("State", "state", job => stateBadge(job.state)),
		start: timeColumn(view, "Start", "start"),
		wait: durationColumn("Waited", "wait_s"),
		duration: durationColumn("Took", "duration_s"),
		gpus: numberColumn("GPUs", "gpus"),
		activity: withBasis(numberColumn("Activity", "activity", "%")),
		idle: withBasis(numberColumn("Idle GPU-h", "idle_gpu_hours"))
	}
	columns.start.show = ({start}) => start && view.zone.brief(start, view.now)
	const findings = {
		title: "Findings",
		value: job => job.findings.join(" "),
		show: ({findings: [first, ...rest]}) => [
			first && findingBadge(first),
			rest.length > 0 && badge(`+${rest.length}`, "", rest.join(", "))
		]
	}
	const more = ["basis", "cluster", "workflow", "partition", "model", "exit_code"]
	more.push("allocated_gpu_hours", "coverage", "mem_peak_mib", "energy_kwh")
	return [
		...Object.entries(columns).map(([key, column]) => ({...column, key})),
		findings,
		...more.map(name => ({...textColumn(name, name), csvOnly: true}))
	]
}

// Jobs as rows of a table.

import {FINDINGS, OWNERS, WASTE, jobLink} from "../lib/jobs.js"
import {badge} from "./parts.js"
import {durationColumn, linkColumn, numberColumn, textColumn, timeColumn} from "./table.js"

const FAILED = /FAIL|TIMEOUT|OUT_OF_MEMORY/

export const stateBadge = state =>
	state &&
	badge(state.toLowerCase().replaceAll("_", " "), FAILED.test(state) ? "fault" : state === "RUNNING" ? "active" : "")

export const findingBadge = kind => badge(FINDINGS.get(kind) ?? kind, WASTE.includes(kind) ? "caution" : "")

const SHORT_BASES = {sm_active: "SM", gpu_util: "util.", both: "both"}

const ownerColumn = (view, name) => linkColumn(OWNERS[name], name, row => view.link("jobs", {[name]: row[name]}))

export function showJobs(table, view, jobs, more) {
	table.show(view, jobColumns(view), jobs, more && `The latest ${jobs.length}`)
	table.element.hidden = !jobs.length
}

/** Each column's `key` is the server's name for its order. `span` chooses the hours in the range. */
export function jobColumns(view, span = "") {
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
		idle: numberColumn("Idle GPU-h", `idle_gpu_hours${span}`),
		reclaimable: numberColumn("Reclaimable", `reclaimable_gpu_hours${span}`),
		activity: numberColumn("Activity", "activity", "%")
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
	const more = ["cluster", "workflow", "partition", "model", "exit_code"]
	more.push("allocated_gpu_hours", "coverage", "mem_peak_mib", "energy_kwh")
	if (span) more.push(`allocated_gpu_hours${span}`, "idle_gpu_hours")
	return [
		...Object.entries(columns).map(([key, column]) => ({...column, key})),
		textColumn("Basis", "basis", job => SHORT_BASES[job.basis]),
		findings,
		...more.map(name => ({...textColumn(name, name), csvOnly: true}))
	]
}

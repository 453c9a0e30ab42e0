// Jobs as rows of a table.

import { FINDINGS, OWNERS, WASTE, jobLink } from "../lib/jobs.js";
import { badge, muted } from "./parts.js";
import { durationColumn, field, linkColumn, numberColumn, timeColumn } from "./table.js";

const FAILED = /FAIL|TIMEOUT|OUT_OF_MEMORY/;

export const stateBadge = (state) =>
	state &&
	badge(
		state.toLowerCase().replaceAll("_", " "),
		FAILED.test(state) ? "fault" : state === "RUNNING" ? "active" : "",
	);

export const findingBadge = (kind) =>
	badge(FINDINGS.get(kind) ?? kind, WASTE.includes(kind) ? "caution" : "");

/** A figure by one basis must not pass for one by the other. */
export function withBasis(column) {
	const mark = (row) => row.basis !== "sm_active" && column.value(row) != null && "*";
	return { ...column, show: (row) => [column.show(row), muted(mark(row))] };
}

export const BASIS_NOTE = "* by GPU utilisation, which reads higher than SM activity";

export const ownerColumn = (view, name) =>
	linkColumn(OWNERS[name], field(name), (row) => view.link("jobs", { [name]: row[name] }));

/** Each column's `key` is the server's name for its order. */
export function jobColumns(view) {
	const columns = {
		id: linkColumn("Job", field("job"), (job) => jobLink(view, job)),
		name: { title: "Name", value: field("name") },
		user: ownerColumn(view, "user"),
		account: ownerColumn(view, "account"),
		state: { title: "State", value: field("state"), show: (job) => stateBadge(job.state) },
		start: timeColumn(view, "Start", field("start")),
		wait: durationColumn("Wait", field("wait_s")),
		duration: durationColumn("Run", field("duration_s")),
		gpus: numberColumn("GPUs", field("gpus")),
		activity: withBasis(numberColumn("Activity", field("activity"), "%")),
		idle: withBasis(numberColumn("Idle GPU-h", field("idle_gpu_hours"))),
	};
	columns.start.show = ({ start }) => start && view.zone.brief(start, view.now);
	const findings = {
		title: "Findings",
		value: (job) => job.findings.join(" "),
		show: (job) => job.findings.map(findingBadge),
	};
	const more = ["basis", "cluster", "workflow", "partition", "model", "exit_code"];
	more.push("allocated_gpu_hours", "coverage", "mem_peak_mib", "energy_kwh");
	return [
		...Object.entries(columns).map(([key, column]) => ({ ...column, key })),
		findings,
		...more.map((name) => ({ title: name, value: field(name), csvOnly: true })),
	];
}

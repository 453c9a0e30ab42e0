// How jobs are named and linked to.

export const OWN_DATES = {from: null, to: null}

export const FINDINGS = new Map(
	Object.entries({
		idle: "idle",
		unused_gpus: "unused GPUs",
		idle_stretch: "idle stretch",
		mostly_idle: "mostly idle",
		busy_not_working: "busy, not working",
		imbalance: "imbalance",
		cpu_starved: "short of CPU",
		io_starved: "waits for I/O",
		fits_smaller: "fits a smaller GPU",
		throttled: "throttled",
		power_capped: "power cap",
		xid: "XID",
		out_of_memory: "out of memory",
		shared: "shared GPU",
		thin_coverage: "little data",
		unattributed: "GPUs not known"
	})
)
/** For their colour. The server's filter `finding=waste` takes the same. */
export const WASTE = [
	...["idle", "unused_gpus", "idle_stretch", "mostly_idle", "imbalance", "busy_not_working"],
	...["fits_smaller", "cpu_starved", "io_starved"]
]
export const OWNERS = {user: "User", account: "Team", workflow: "Workflow", partition: "Partition"}
export const BASES = {gpu_util: "GPU utilisation", sm_active: "SM activity"}

/** The start tells attempts apart, and stays right when an earlier one is imported later. */
export const jobLink = (view, {job, cluster = undefined, start = undefined}) =>
	view.link("job", {id: job, cluster, at: start, ...OWN_DATES})

/** The dates of all GPU data and jobs. A page opens on the last `opening` seconds of them. */
export function allDates({status, now}, opening) {
	const known = [status, status.jobs].filter(range => range?.from != null)
	const [from, to] = [Math.min(...known.map(r => r.from)), Math.max(...known.map(r => r.to))]
	return {from, to: Math.max(to, from + 1), live: now - to < 600, opening}
}

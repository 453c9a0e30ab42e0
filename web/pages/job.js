import {box, div, fill, h} from "../lib/dom.js"
import {gpuLink, gpuName} from "../lib/entities.js"
import {count, duration, number, quantity, share} from "../lib/format.js"
import {BASES, OWNERS, OWN_DATES, jobLink} from "../lib/jobs.js"
import {OVERVIEW, seriesOf} from "../lib/metrics.js"
import {around} from "../lib/range.js"
import {Problem, changed} from "../lib/route.js"
import {MINUTE} from "../lib/time.js"
import {IncidentNote} from "../ui/incidents.js"
import {stateBadge} from "../ui/joblist.js"
import {Panels, heatPanel, metricPanel, throttlePanel} from "../ui/panels.js"
import {Choice, approximate, facts, findingCard, heading, link, muted, section, tile} from "../ui/parts.js"
import {showRuns} from "../ui/runlist.js"
import {
	Table,
	durationColumn,
	hostColumn,
	linkColumn,
	numberColumn,
	percentColumn,
	textColumn,
	timeColumn
} from "../ui/table.js"
import {Verdict} from "../ui/verdict.js"

const METRICS = [...OVERVIEW, "tensor_active", "dram_active", "nvlink_tx", "pcie_rx"]
const MOST_CELLS = 40_000

export function jobPage({id, cluster, at, attempt}) {
	if (!id) throw new Problem("The address names no job.")
	const [head, incidents] = [box("heading"), new IncidentNote()]
	const [report, about] = [div(), div()]
	const colouring = new Choice("Colour by", "metric")
	const [lanes, panels] = [new Panels(), new Panels()]
	const moments = new Table("moments", "Moments", {rows: 6})
	const gpus = new Table("gpus", "GPUs", {rows: 16})
	const runs = new Table("runs", "Training runs", {rows: 3})
	const hosts = new Table("hosts", "Hosts")
	const activity = section("Activity", colouring, lanes)
	const together = section("All its GPUs together", null, panels)
	const verdict = new Verdict()
	const element = div([head, incidents, report, verdict, runs, activity, moments], [gpus, hosts, together, about])
	let job

	/** @param {View} view */
	async function dates(view) {
		job = await view.get("job", {id, cluster, at, attempt})
		const from = job.start ?? job.submit ?? job.seen
		const live = !job.end && view.now - job.seen < 15 * MINUTE
		return {from: Math.min(from, view.now - 1), to: Math.max(job.seen, from + 1), live}
	}

	async function load(view) {
		const subtitle = [job.name, job.user].filter(Boolean).join(" · ")
		const trail = [[view.link("jobs", OWN_DATES), "Jobs"]]
		fill(head, heading(`Job ${job.job}`, subtitle, trail), stateBadge(job.state))
		fill(report, tilesOf(job), findingsOf(job))
		fill(about, section("Record", null, factsOf(view, job)))
		showMoments(view)
		gpus.show(view, gpuColumns(view, job), job.devices, "Over the whole job")
		hosts.show(view, hostColumns(view), job.host_use, "The job's control groups")
		hosts.element.hidden = !job.host_use.length
		activity.hidden = together.hidden = gpus.element.hidden = !job.devices.length
		const isThis = other => other.job === job.job && other.cluster === job.cluster
		await Promise.all([
			verdict.load(view, job),
			job.devices.length && loadCharts(view),
			incidents.load(view, one => one.jobs.some(isThis)),
			view.part("runs", 30, () => loadRuns(view))
		])
	}

	/** @param {View} view */
	async function loadRuns(view) {
		// Ids come round again, so the times must agree too.
		const during = job.start && {from: job.start, to: job.end && job.end + 1}
		showRuns(runs, view, during ? (await view.get("runs", {where: {job: job.job}, ...during})).runs : [])
	}

	/** @param {View} view */
	async function loadCharts(view) {
		const {kind} = job.devices[0]
		const twin = job.attempts.some(other => other.cluster !== job.cluster)
		const where = {job: job.job, ...(twin && {host: job.hosts})}
		const all = await view.mainSeries({metric: [...METRICS, "throttle"], kind, where})
		const present = METRICS.filter(name => seriesOf(all, name).length)
		const metric = [view.params.metric, job.basis, ...present].find(m => present.includes(m))
		colouring.showMetrics(view, present, metric)
		const points = Math.min(400, Math.ceil(MOST_CELLS / job.devices.length))
		const by = ["host", "gpu", "uuid"]
		const apart = metric && (await view.series({metric, kind, where, by, points}))
		const lane = gpu => ({
			name: `${job.hosts.length > 1 ? `${gpu.host} ` : ""}${gpuName(gpu)}`,
			href: deviceLink(view, {...gpu, kind})
		})
		const events = job.xids.map(({time, xid}) => ({time, name: "xid", fields: {xid}}))
		const heat = metric && heatPanel(view, apart, metric, lane)
		lanes.show(view, [heat, throttlePanel(all)], {events})
		const charts = present.map(name => metricPanel(view, all, name))
		panels.show(view, charts, {events})
	}

	function showMoments(view) {
		const seconds = time => around(time, 4 * MINUTE, view.now)
		const rough = job.idle_step >= 3600 ? ", known to the hour" : ""
		const rows = [
			{time: job.start, what: "Started"},
			...job.idle_stretches.map(({from, to}) => ({time: from, what: `All GPUs idle for ${duration(to - from)}${rough}`})),
			...job.xids.map(xid => ({
				time: xid.time,
				what: `XID ${xid.xid} on ${xid.host}`,
				href: gpuLink(view, xid, seconds(xid.time))
			})),
			{time: job.start && job.end, what: "Ended"}
		].filter(row => row.time)
		const href = row => row.href ?? changed(seconds(row.time))
		const columns = [timeColumn(view, "Time", "time", href), textColumn("What happened", "what")]
		rows.sort((a, b) => a.time - b.time)
		moments.show(view, columns, rows, "Each time leads to the seconds around it")
		moments.element.hidden = !job.devices.length
	}

	return {title: `Job ${id}`, element, dates, load}
}

const deviceLink = (view, gpu) => (gpu.kind === "mig" ? view.link("mig", {uuid: gpu.uuid}) : gpuLink(view, gpu))

function tilesOf(job) {
	const {means, basis, activity_bounds: bounds} = job
	const hours = value => (value == null ? null : `${number(value)} GPU-h`)
	const size = job.gpus != null && count(job.gpus, "GPU")
	const tensor = means.tensor_active != null && `tensor ${quantity(means.tensor_active, "%")}`
	const capacity = job.mem_total_mib != null && `of ${quantity(job.mem_total_mib, "MiB")}`
	const run = job.start ? `for ${duration(job.duration_s)}` : "asked for"
	const spare = job.reclaimable_gpu_hours
	return box(
		"tiles",
		tile("Allocated", hours(job.allocated_gpu_hours), size && `${size} ${run}`),
		tile("Active", hours(job.active_gpu_hours), `${share(job.coverage)} of the job observed`),
		tile("Idle", hours(job.idle_gpu_hours), spare != null && `${hours(spare)} reclaimable`),
		job.activity == null && bounds
			? tile("Activity", bounds.map(end => quantity(end, "%")).join(" to "), "whichever GPUs it had")
			: tile(BASES[basis] ?? "Activity", quantity(job.activity, "%"), tensor),
		tile("Peak memory", quantity(job.mem_peak_mib, "MiB"), capacity),
		tile("Energy", quantity(job.energy_kwh, "kWh"), job.approximate && approximate())
	)
}

function findingsOf(job) {
	const finding = ({severity, summary, evidence, advice}) =>
		findingCard(severity, severity, summary, advice, h("p", {class: "muted"}, evidence))
	const found = job.findings.length ? job.findings.map(finding) : h("p", {class: "card"}, job.remark)
	return section("Findings", null, box("stack", found))
}

function factsOf(view, job) {
	const moment = time => time && view.zone.moment(time)
	const others = name => link(view.link("jobs", {[name]: job[name], ...OWN_DATES}), job[name])
	const attempt = (one, i) => [
		i + 1 === job.attempt ? h("b", {}, i + 1) : link(jobLink(view, {...job, ...one}), i + 1),
		muted(` ${one.state?.toLowerCase() ?? ""} `)
	]
	const pairs = [
		...Object.entries(OWNERS).map(([name, title]) => [title, job[name] && others(name)]),
		...Object.entries({
			Cluster: job.cluster,
			Model: job.model,
			Alias: job.alias,
			Submitted: moment(job.submit),
			Waited: job.wait_s != null && duration(job.wait_s),
			"Exit code": job.exit_code,
			Hosts: job.hosts.slice(0, 8).join(", ") + (job.hosts.length > 8 ? ", …" : ""),
			Attempts: job.attempts.length > 1 && job.attempts.map(attempt),
			Placement: job.devices.some(gpu => gpu.inferred) && "from the scheduler's record alone"
		})
	]
	return facts(pairs.filter(([, value]) => value))
}

const gpuColumns = (view, job) => [
	hostColumn(view),
	linkColumn("GPU", gpuName, gpu => deviceLink(view, gpu)),
	numberColumn("GPU-hours", "gpu_hours"),
	job.basis !== "gpu_util" && numberColumn(BASES[job.basis] ?? "Activity", "activity", "%"),
	numberColumn("GPU utilisation", "gpu_util", "%"),
	job.means.tensor_active != null && numberColumn("Tensor activity", "tensor_active", "%"),
	numberColumn("Peak memory", "mem_peak_mib", "MiB"),
	numberColumn("Energy", "energy_kwh", "kWh"),
	percentColumn("Throttled", "slowed"),
	percentColumn("Coverage", "coverage")
]

const hostColumns = view => [
	hostColumn(view),
	numberColumn("CPUs", "cpus"),
	numberColumn("CPUs used", "cpus_used"),
	durationColumn("CPU throttled", "cpu_throttled_s"),
	durationColumn("Stalled on I/O", "io_stall_s"),
	numberColumn("Peak memory", "mem_peak_mib", "MiB"),
	numberColumn("Memory limit", "mem_limit_mib", "MiB"),
	numberColumn("OOM kills", "oom_kills")
]

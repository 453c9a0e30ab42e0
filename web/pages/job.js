import { fill, h } from "../lib/dom.js";
import { gpuLink, gpuName, hostLink } from "../lib/entities.js";
import { Problem } from "../lib/errors.js";
import { count, duration, number, quantity, share } from "../lib/format.js";
import { BASES, OWNERS, OWN_DATES, jobLink } from "../lib/jobs.js";
import { OVERVIEW, seriesOf } from "../lib/metrics.js";
import { around } from "../lib/range.js";
import { changed } from "../lib/route.js";
import { MINUTE } from "../lib/time.js";
import { stateBadge } from "../ui/joblist.js";
import { Panels, heatPanel, metricPanel, throttlePanel } from "../ui/panels.js";
import { Choice, approximate, facts, heading, link, muted, section, tile } from "../ui/parts.js";
import { Table, durationColumn, field, linkColumn, numberColumn, timeColumn } from "../ui/table.js";

const METRICS = [...OVERVIEW, "tensor_active", "dram_active", "nvlink_tx", "pcie_rx"];
const MOST_CELLS = 40_000;

export function jobPage({ id, cluster, at, attempt }) {
	if (!id) throw new Problem("The address names no job.");
	const head = h("div", { class: "heading" });
	const [report, about] = [h("div"), h("div")];
	const colouring = new Choice("Colour by", "metric");
	const [lanes, panels] = [new Panels(), new Panels()];
	const moments = new Table("moments", "Moments", { rows: 6 });
	const gpus = new Table("gpus", "GPUs", { rows: 16 });
	const hosts = new Table("hosts", "Hosts");
	const activity = section("Activity", colouring.element, lanes.element);
	const together = section("All its GPUs together", null, panels.element);
	const element = h(
		"div",
		{},
		[head, report, activity, moments.element],
		[gpus.element, hosts.element, together, about],
	);
	let job;

	async function dates(view) {
		job = await view.get("job", { id, cluster, at, attempt });
		const from = job.start ?? job.submit ?? job.seen;
		const live = !job.end && view.now - job.seen < 15 * MINUTE;
		return { from: Math.min(from, view.now - 1), to: Math.max(job.seen, from + 1), live };
	}

	async function load(view) {
		const subtitle = [job.name, job.user].filter(Boolean).join(" · ");
		const trail = [[view.link("jobs", OWN_DATES), "Jobs"]];
		fill(head, heading(`Job ${job.job}`, subtitle, trail), stateBadge(job.state));
		fill(report, tilesOf(job), findingsOf(job));
		fill(about, section("Record", null, factsOf(view, job)));
		showMoments(view);
		gpus.show(view, gpuColumns(view, job), job.devices, "Over the whole job");
		hosts.show(view, hostColumns(view), job.host_use, "The job's control groups");
		hosts.element.hidden = !job.host_use.length;
		activity.hidden = together.hidden = gpus.element.hidden = !job.devices.length;
		if (job.devices.length) await loadCharts(view);
	}

	async function loadCharts(view) {
		const { kind } = job.devices[0];
		const twin = job.attempts.some((other) => other.cluster !== job.cluster);
		const where = { job: job.job, ...(twin && { host: job.hosts }) };
		const all = await view.mainSeries({ metric: [...METRICS, "throttle"], kind, where });
		const present = METRICS.filter((name) => seriesOf(all, name).length);
		const metric = [view.params.metric, job.basis, ...present].find((m) => present.includes(m));
		colouring.showMetrics(view, present, metric);
		const points = Math.min(400, Math.ceil(MOST_CELLS / job.devices.length));
		const by = ["host", "gpu", "uuid"];
		const apart = metric && (await view.series({ metric, kind, where, by, points }));
		const lane = (gpu) => ({
			name: `${job.hosts.length > 1 ? `${gpu.host} ` : ""}${gpuName(gpu)}`,
			href: deviceLink(view, { ...gpu, kind }),
		});
		const events = job.xids.map(({ time, xid }) => ({ time, name: "xid", fields: { xid } }));
		const heat = metric && heatPanel(view, apart, metric, lane);
		lanes.show(view, [heat, throttlePanel(all)], { events });
		const charts = present.map((name) => metricPanel(view, all, name));
		panels.show(view, charts, { events });
	}

	function showMoments(view) {
		const seconds = (time) => around(time, 4 * MINUTE, view.now);
		const rows = [
			{ time: job.start, what: "Started" },
			...job.idle_stretches.map(({ from, to }) => ({
				time: from,
				what: `All GPUs idle for ${duration(to - from)}`,
			})),
			...job.xids.map((xid) => ({
				time: xid.time,
				what: `XID ${xid.xid} on ${xid.host}`,
				href: gpuLink(view, xid, seconds(xid.time)),
			})),
			{ time: job.start && job.end, what: "Ended" },
		].filter((row) => row.time);
		const href = (row) => row.href ?? changed(seconds(row.time));
		const columns = [
			timeColumn(view, "Time", field("time"), href),
			{ title: "What happened", value: field("what") },
		];
		rows.sort((a, b) => a.time - b.time);
		moments.show(view, columns, rows, "Each time leads to the seconds around it");
		moments.element.hidden = !job.devices.length;
	}

	return { title: `Job ${id}`, element, dates, load };
}

const deviceLink = (view, gpu) =>
	gpu.kind === "mig" ? view.link("mig", { uuid: gpu.uuid }) : gpuLink(view, gpu);

function tilesOf(job) {
	const { means, basis } = job;
	const hours = (value) => (value == null ? null : `${number(value)} GPU-h`);
	const size = job.gpus != null && count(job.gpus, "GPU");
	const tensor = means.tensor_active != null && `tensor ${quantity(means.tensor_active, "%")}`;
	const capacity = job.mem_total_mib != null && `of ${quantity(job.mem_total_mib, "MiB")}`;
	const run = job.start ? `for ${duration(job.duration_s)}` : "asked for";
	const spare = job.reclaimable_gpu_hours;
	return h(
		"div",
		{ class: "tiles" },
		tile("Allocated", hours(job.allocated_gpu_hours), size && `${size} ${run}`),
		tile("Active", hours(job.active_gpu_hours), `${share(job.coverage)} of the job observed`),
		tile("Idle", hours(job.idle_gpu_hours), spare != null && `${hours(spare)} reclaimable`),
		tile(BASES[basis] ?? "Activity", quantity(job.activity, "%"), tensor),
		tile("Peak memory", quantity(job.mem_peak_mib, "MiB"), capacity),
		tile("Energy", quantity(job.energy_kwh, "kWh"), job.approximate && approximate()),
	);
}

function findingsOf(job) {
	const finding = ({ severity, summary, evidence, advice }) =>
		h(
			"div",
			{ class: `card finding ${severity}` },
			h("h3", {}, h("span", {}, severity), summary),
			h("p", { class: "muted" }, evidence),
			advice && h("p", {}, h("b", {}, "What to try: "), advice),
		);
	let none = "Nothing wasteful or faulty was found.";
	if (!job.start) none = "The job has not started.";
	else if (!job.devices.length) none = "No GPU data is known for this job.";
	const found = job.findings.length ? job.findings.map(finding) : h("p", { class: "card" }, none);
	return section("Findings", null, h("div", { class: "stack" }, found));
}

function factsOf(view, job) {
	const moment = (time) => time && view.zone.moment(time);
	const others = (name) => link(view.link("jobs", { [name]: job[name], ...OWN_DATES }), job[name]);
	const attempt = (one, i) => [
		i + 1 === job.attempt ? h("b", {}, i + 1) : link(jobLink(view, { ...job, ...one }), i + 1),
		muted(` ${one.state?.toLowerCase() ?? ""} `),
	];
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
			Placement: job.devices.some((gpu) => gpu.inferred) && "from the scheduler's record alone",
		}),
	];
	return facts(pairs.filter(([, value]) => value));
}

const hostColumn = (view) => linkColumn("Host", field("host"), (row) => hostLink(view, row.host));

const percent = (name) => (row) => (row[name] == null ? null : 100 * row[name]);

const gpuColumns = (view, job) => [
	hostColumn(view),
	linkColumn("GPU", gpuName, (gpu) => deviceLink(view, gpu)),
	numberColumn("GPU-hours", field("gpu_hours")),
	job.basis === "sm_active" && numberColumn("SM activity", field("activity"), "%"),
	numberColumn("GPU utilisation", field("gpu_util"), "%"),
	numberColumn("Tensor activity", field("tensor_active"), "%"),
	numberColumn("Peak memory", field("mem_peak_mib"), "MiB"),
	numberColumn("Energy", field("energy_kwh"), "kWh"),
	numberColumn("Throttled", percent("slowed"), "%"),
	numberColumn("Coverage", percent("coverage"), "%"),
];

const hostColumns = (view) => [
	hostColumn(view),
	numberColumn("CPUs", field("cpus")),
	numberColumn("CPUs used", field("cpus_used")),
	durationColumn("CPU throttled", field("cpu_throttled_s")),
	durationColumn("Stalled on I/O", field("io_stall_s")),
	numberColumn("Peak memory", field("mem_peak_mib"), "MiB"),
	numberColumn("Memory limit", field("mem_limit_mib"), "MiB"),
	numberColumn("OOM kills", field("oom_kills")),
];

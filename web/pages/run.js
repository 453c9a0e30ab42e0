import {send} from "../lib/api.js"
import {box, div, fill, h} from "../lib/dom.js"
import {gpuLink, gpuName} from "../lib/entities.js"
import {count, duration, number, quantity, share} from "../lib/format.js"
import {OWN_DATES, jobLink} from "../lib/jobs.js"
import {seriesOf} from "../lib/metrics.js"
import {around} from "../lib/range.js"
import {Problem, go, searchText} from "../lib/route.js"
import {STEP_TIME, compareLink, metricNames, precise, setting} from "../lib/runs.js"
import {MINUTE} from "../lib/time.js"
import {SCALES, curvePanel} from "../ui/curves.js"
import {Panels, heatPanel, linesPanel, metricPanel, throttlePanel} from "../ui/panels.js"
import {Choice, approximate, badge, facts, heading, link, section, tile} from "../ui/parts.js"
import {patch, runState} from "../ui/runlist.js"
import {Table, linkColumn, longColumn, numberColumn, textColumn, timeColumn} from "../ui/table.js"

const GPU_METRICS = ["sm_active", "gpu_util", "power", "mem_used"]
const TRAFFIC = ["net_tx", "net_rx"]
const TROUBLE = [
	"pause_rx_time",
	"cnp_handled",
	"ecn_marked",
	"out_of_sequence",
	"ack_timeouts",
	"symbol_errors",
	"link_downs"
]
const [POINTS, MOST_CELLS, MOST_UUIDS, MOST_RANKS] = [400, 40_000, 100, 256]

export function runPage({id}) {
	if (!id) throw new Problem("The address names no run.")
	const [head, tiles, about] = [box("heading"), div(), div()]
	const [metric, rank, scale] = [
		new Choice("Metric", "metric"),
		new Choice("Rank", "rank"),
		new Choice("Scale", "scale")
	]
	const panels = new Panels()
	const xids = new Table("xids", "XIDs", {rows: 6})
	const artefacts = new Table("artefacts", "Artefacts", {empty: "None has been saved."})
	const attempts = new Table("attempts", "Attempts")
	const [metrics, config] = [
		new Table("metrics", "Last values"),
		new Table("config", "Configuration", {empty: "None was given."})
	]
	const [ranks, packages] = [new Table("ranks", "Workers", {rows: 8}), new Table("packages", "Packages", {rows: 6})]
	const timeline = section("Timeline", [metric, rank, scale], panels)
	const element = div(head, tiles, timeline, xids, artefacts, attempts, [metrics, config, ranks, packages, about])
	let run

	/** @param {View} view */
	async function dates(view) {
		run = await view.get("run", {id})
		const to = Math.max(run.seen, run.start + 1, ...run.xids.map(xid => xid.time + 1))
		return {from: Math.min(run.start, view.now - 1), to, live: run.state === "running"}
	}

	async function load(view) {
		const trail = [[view.link("runs", OWN_DATES), "Runs"]]
		const remove = h("button", {type: "button", onclick: () => deleteRun(view, run)}, "Delete")
		const cautions = [
			run.dropped > 0 && badge(`${count(run.dropped, "value")} dropped`, "caution"),
			run.damaged && badge("some data was damaged", "fault")
		]
		const why = run.job && link(attemptsJob(view, run), `Job ${run.job}: why is it slow?`)
		const tools = box("tools", runState(run), cautions, why, link(compareLink(view, [id]), "Curves by step"), remove)
		fill(head, heading(run.name, [id, run.user].filter(Boolean).join(" · "), trail), tools)
		fill(tiles, tilesOf(run))
		fill(about, section("Code", null, factsOf(run)), run.diff && section("Uncommitted changes", null, patch(run.diff)))
		showTables(view)
		await Promise.all([loadCharts(view), loadArtefacts(view)])
	}

	/** @param {View} view */
	async function loadCharts(view) {
		const {params, range} = view
		const names = metricNames([run])
		const shown = [params.metric, ...names].find(name => names.includes(name))
		const apart = run.per_worker.includes(shown) ? run.ranks.slice(0, MOST_RANKS).map(one => `${one.rank}`) : []
		const own = apart.includes(params.rank) ? params.rank : null
		metric.show(
			names.map(name => [name, name]),
			shown
		)
		rank.show([["", "all"], ...apart.map(one => [one, one])], own ?? "")
		scale.show(SCALES, params.scale ?? "linear")
		metric.element.hidden = scale.element.hidden = !shown
		rank.element.hidden = !apart.length

		const ask = {id, axis: "time", from: range.from, to: range.to, points: POINTS, tz: view.zone.name}
		const curve = async (metric, rank, log) =>
			curvePanel(await view.get("run_curves", {...ask, metric, rank}), metric, {log, height: 120})
		const charts = await Promise.all([
			shown && curve(shown, own, params.scale === "log"),
			shown !== STEP_TIME && names.includes(STEP_TIME) && curve(STEP_TIME),
			gpuPanels(view, run),
			nicPanels(view, run)
		])
		const events = run.xids.map(({time, xid}) => ({time, name: "xid", fields: {xid}}))
		// Every chart is wide, with the same margin, so that one moment is one line down the page.
		panels.show(
			view,
			charts
				.flat()
				.filter(Boolean)
				.map(panel => ({...panel, wide: true})),
			{events}
		)
	}

	/** @param {View} view */
	async function loadArtefacts(view) {
		const answer = await view.get("artefacts", {run: id})
		const columns = [
			linkColumn("Name", "name", one => `api/v1/artefacts/content?${searchText({id: one.id})}`),
			numberColumn("Step", "step"),
			numberColumn("Size", "bytes", "B"),
			timeColumn(view, "Saved", "saved"),
			textColumn("SHA-256", "sha256")
		]
		artefacts.show(view, columns, answer.artefacts, answer.more && `The latest ${answer.artefacts.length}`)
	}

	function showTables(view) {
		const pairs = (table, object, title, write) => {
			const rows = Object.entries(object ?? {}).map(([name, value]) => ({name, value: write(value)}))
			table.show(view, [textColumn("Name", "name"), longColumn(title, "value")], rows)
		}
		const seconds = xid => gpuLink(view, xid, around(xid.time, 4 * MINUTE, view.now))
		xids.show(
			view,
			[
				timeColumn(view, "Time", "time", seconds),
				textColumn("XID", "xid"),
				textColumn("Host", "host"),
				textColumn("GPU", "uuid")
			],
			run.xids
		)
		attempts.show(view, attemptColumns(view), run.attempts)
		pairs(metrics, run.metrics, "Value", precise)
		pairs(config, run.config, "Value", setting)
		pairs(packages, run.packages, "Version", setting)
		ranks.show(
			view,
			[
				numberColumn("Rank", "rank"),
				textColumn("Host", "host"),
				textColumn("GPUs", one => one.gpus.join(", ") || null)
			],
			run.ranks
		)
		xids.element.hidden = !run.xids.length
		packages.element.hidden = !run.packages
	}

	return {title: `Run ${id}`, element, dates, load}
}

const distinct = values => [...new Set(values.filter(Boolean))]

/** Its own GPUs where it has only some of a job's, or no job. A long list would not fit a request. */
function gpusOf({attempts, ranks}) {
	const placed = attempts.filter(attempt => attempt.kind)
	const [job, uuid] = [distinct(placed.map(one => one.job)), distinct(placed.flatMap(one => one.uuids))]
	if (placed.every(one => one.uuids.length) && uuid.length <= MOST_UUIDS) return {uuid}
	return job.length ? {job} : {host: distinct(ranks.map(one => one.host))}
}

/** @param {View} view */
async function gpuPanels(view, run) {
	const kind = run.attempts.findLast(attempt => attempt.kind)?.kind
	if (!kind) return []
	const where = gpusOf(run)
	const known = [...GPU_METRICS, "throttle"].filter(name => view.metrics.get(name).kinds.includes(kind))
	const all = await view.mainSeries({metric: known, kind, where})
	const present = GPU_METRICS.filter(name => seriesOf(all, name).length)
	if (!present.length) return []
	const points = Math.min(POINTS, Math.ceil(MOST_CELLS / (run.gpus ?? 1)))
	const apart = await view.series({metric: present[0], kind, where, by: ["host", "gpu", "uuid"], points})
	// A lane's name has to fit the margin that the other charts have.
	const several = distinct(apart.series.map(series => series.labels.host)).length > 1
	const lane = gpu => ({
		name: (several ? `${gpu.host.split(".")[0].slice(-5)}:${gpu.gpu ?? ""}` : gpuName(gpu)).slice(-8),
		href: kind === "mig" ? view.link("mig", {uuid: gpu.uuid}) : gpuLink(view, gpu)
	})
	const heat = heatPanel(view, apart, present[0], lane)
	const lines = present.map(name => metricPanel(view, all, name, {height: 72}))
	return [heat, ...lines, all.overall.throttle?.mean > 0 && throttlePanel(all)]
}

/** @param {View} view */
async function nicPanels(view, run) {
	const job = distinct(run.attempts.map(attempt => attempt.job))
	if (!job.length || !view.status.entities.nic) return []
	const answer = await view.series({metric: [...TRAFFIC, ...TROUBLE], kind: "nic", where: {job}})
	const line = name =>
		seriesOf(answer, name).map(({mean, overall}) => ({name: view.metrics.get(name).title, mean, overall}))
	const traffic = linesPanel("Traffic of each NIC", answer, TRAFFIC.flatMap(line), "MiB/s", {height: 72})
	const seen = TROUBLE.filter(name => answer.overall[name].max > 0)
	const troubles = seen.map(name => metricPanel(view, answer, name, {height: 72}))
	return [traffic, ...troubles.map(panel => ({...panel, title: `NICs: ${panel.title}`}))]
}

function tilesOf(run) {
	const observed = run.coverage != null && `${share(run.coverage)} of its GPU time observed`
	const gpus = run.gpus && `${run.partial ? "at least " : ""}${count(run.gpus, "GPU")}`
	const activity =
		run.sm_active == null && run.gpu_util != null ? ["GPU utilisation", run.gpu_util] : ["SM activity", run.sm_active]
	return box(
		"tiles",
		tile("Step", number(run.step), `after ${duration(run.duration_s)}`),
		tile("Step time", run.mean_step_s && `${precise(run.mean_step_s)} s`, `with ${count(run.workers, "worker")}`),
		tile("GPU-hours", number(run.gpu_hours), gpus || "no GPU is known"),
		tile("Energy", quantity(run.energy_kwh, "kWh"), run.approximate ? approximate() : observed),
		tile(activity[0], quantity(activity[1], "%"), run.model),
		tile(
			"MFU",
			quantity(run.mfu, "%"),
			!run.flops_per_step ? "needs flops_per_step" : run.mfu == null && "its GPUs' peak is not known"
		)
	)
}

function factsOf(run) {
	const pairs = Object.entries({
		Commit: run.commit ?? "none is known",
		Branch: run.branch,
		Tree: run.dirty != null && (run.dirty ? "had uncommitted changes" : "clean"),
		Python: run.python,
		Command: run.withheld ? "shown only to the run's user and to admins" : run.command?.join(" ")
	})
	return facts(pairs.filter(([, value]) => value))
}

const attemptsJob = (view, attempt) => jobLink(view, {...attempt, start: attempt.seen})

const attemptColumns = view => [
	timeColumn(view, "Start", "start"),
	timeColumn(view, "Last heard", "seen"),
	textColumn("State", "state", runState),
	linkColumn("Job", "job", one => attemptsJob(view, one)),
	textColumn("Workers", one => `${one.reporting} of ${one.workers} reporting`),
	textColumn("Commit", one => one.commit && one.commit.slice(0, 12) + (one.dirty ? ", changed" : ""))
]

async function deleteRun(view, {id, name}) {
	if (!confirm(`Delete run ${name} (${id}) with its artefacts? This cannot be undone.`)) return
	await send("DELETE", "runs", {id})
	go(view.link("runs", OWN_DATES))
}

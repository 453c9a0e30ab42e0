import {box, div, fill, h} from "../lib/dom.js"
import {MIG_LABELS, gpuLink, gpuName, labelsAt, migName} from "../lib/entities.js"
import {OVERVIEW, metricsOf, rowsOf, seriesOf} from "../lib/metrics.js"
import {Problem} from "../lib/route.js"
import {CustomMetrics} from "../ui/custom.js"
import {eventsIn, showEvents} from "../ui/eventlist.js"
import {holdsOn, holdsPanel} from "../ui/holds.js"
import {IncidentNote} from "../ui/incidents.js"
import {showJobs} from "../ui/joblist.js"
import {Panels, heatPanel, metricPanel, metricPanels, throttlePanel} from "../ui/panels.js"
import {Choice, heading, labelFacts, section} from "../ui/parts.js"
import {Table, labelColumns, linkColumn, meanColumns} from "../ui/table.js"

const HOST_METRICS = ["cpu_util", "host_mem_used"]

export function hostPage({host}) {
	if (!host) throw new Problem("The address names no host.")
	const where = {host}
	const [head, incidents] = [box("heading"), new IncidentNote()]
	const colouring = new Choice("Colour by", "metric")
	const lanes = new Panels()
	const gpus = new Table("gpus", "GPUs", {rows: 64})
	const nics = new Table("nics", "NICs")
	const panels = new Panels()
	const ofGpus = new CustomMetrics("Custom metrics of the GPUs together", "custom")
	const ofHost = new CustomMetrics("Custom metrics of the host", "own")
	const events = new Table("events", "Events")
	const jobs = new Table("jobs", "Jobs")
	const identity = div()
	const element = div(
		[head, incidents],
		section("Activity", colouring, lanes),
		gpus,
		section("All GPUs together, and the host", null, panels),
		[ofGpus, ofHost, nics, jobs, events, identity]
	)

	/** @param {View} view */
	async function load(view) {
		const [together, apart, own, happened, spans, held] = await Promise.all([
			view.mainSeries({metric: metricsOf(view, "gpu"), where}),
			view.series({metric: OVERVIEW, where, by: ["gpu", "uuid"]}),
			view.series({metric: HOST_METRICS, where}),
			eventsIn(view, {host}),
			view.get("entities", {kind: "host", where}),
			holdsOn(view, host)
		])
		const labels = labelsAt(spans.entities, view.range)
		const site = [labels?.cluster, labels?.rack].filter(Boolean).join(" · ")
		fill(head, heading(host, site, [[view.link(""), "Fleet"]]))
		fill(identity, Object.keys(labels ?? {}).length > 1 && section("Labels", null, labelFacts(labels)))

		const present = OVERVIEW.filter(name => seriesOf(apart, name).length)
		const chosen = present.includes(view.params.metric) ? view.params.metric : present[0]
		colouring.showMetrics(view, present, chosen)
		const lane = gpu => ({name: gpuName(gpu), href: gpuLink(view, {...gpu, host})})
		const marks = {events: happened.events}
		const heat = chosen && heatPanel(view, apart, chosen, lane)
		lanes.show(view, [heat, holdsPanel(view, together, held), throttlePanel(together)], marks)
		showJobs(jobs, view, held.jobs, held.truncated)

		const shading = seriesOf(together, "throttle")[0]?.mean
		const charts = [
			...metricPanels(view, together).map(panel => ({...panel, shading})),
			...HOST_METRICS.map(name => metricPanel(view, own, name))
		]
		panels.show(view, charts, marks)
		showEvents(events, view, happened)
		await Promise.all([
			loadGpus(view, together),
			loadNics(view),
			incidents.load(view, one => one.host === host),
			ofGpus.load(view, {kind: "gpu", where}, {...marks, shading}),
			ofHost.load(view, {kind: "host", where}, marks)
		])
	}

	/** @param {View} view */
	async function loadNics(view) {
		const {entities} = view.status.entities.nic ? await view.get("entities", {kind: "nic", where}) : {entities: []}
		const rows = [...Map.groupBy(entities, span => span.labels.nic)].map(([nic, spans]) => ({
			nic,
			labels: labelsAt(spans, view.range)
		}))
		const columns = [
			linkColumn("NIC", "nic", ({nic}) => view.link("nic", {nic: `${host}/${nic}`})),
			...labelColumns(rows, {link_layer: "Link layer", netdev: "Interface", guid: "GUID"})
		]
		nics.show(view, columns, rows)
		nics.element.hidden = !rows.length
	}

	/** @param {View} view */
	async function loadGpus(view, range) {
		const [whole, parts] = await Promise.all([
			view.totals(range, {metric: OVERVIEW, where, by: ["gpu", "uuid", "model"]}),
			view.status.entities.mig
				? view.totals(range, {metric: OVERVIEW, where, kind: "mig", by: MIG_LABELS})
				: {series: []}
		])
		const instances = Map.groupBy(rowsOf(parts), row => row.labels.parent)
		const rows = rowsOf(whole).map(row => ({...row, children: instances.get(row.labels.uuid)}))
		const name = ({labels}) => (labels.parent ? migName(labels) : gpuName(labels))
		const show = row => {
			const {parent, uuid, gpu} = row.labels
			const href = parent ? view.link("mig", {uuid}) : gpuLink(view, {uuid, host, gpu})
			return h("a", {href, class: parent && "child"}, name(row))
		}
		const columns = [
			{title: "GPU", value: name, show},
			...meanColumns(view, rows, OVERVIEW),
			...labelColumns(rows, {model: "Model", uuid: "UUID"})
		]
		gpus.show(view, columns, rows, "Means over the range")
	}

	return {title: host, element, subject: {where}, load}
}

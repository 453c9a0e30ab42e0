import {box, div, fill} from "../lib/dom.js"
import {gpuLink, gpuName, hostLink} from "../lib/entities.js"
import {jobLink} from "../lib/jobs.js"
import {hasData, rowsOf, summary} from "../lib/metrics.js"
import {Problem} from "../lib/route.js"
import {eventsIn, showEvents} from "../ui/eventlist.js"
import {Panels, metricPanel} from "../ui/panels.js"
import {heading, link, section} from "../ui/parts.js"
import {Table, hostColumn, linkColumn, meanColumns, textColumn} from "../ui/table.js"
import {datesOf} from "./fabric.js"

const ACTIVITY = ["gpu_util", "sm_active"]

export function portPage({port}) {
	if (!port) throw new Problem("The address names no port.")
	const where = {port}
	const head = box("heading")
	const [whole, byClass, far] = [new Panels(), new Panels("activity in any queue"), new Panels()]
	const farEnd = section("The NIC at the other end", null, far)
	const gpus = new Table("gpus", "GPUs and jobs behind it")
	const events = new Table("events", "Events")
	const element = div(head, section("Each traffic class", null, byClass), section("The whole port", null, whole), [
		farEnd,
		gpus,
		events
	])

	async function load(view) {
		const {from, to} = view.range
		const ask = kind => ({kind, where, metric: namesOf(view, kind)})
		const [own, queues, nic, behind, map, happened] = await Promise.all([
			view.mainSeries(ask("port")),
			view.series({...ask("queue"), by: "class"}),
			view.series(ask("nic")),
			view.totals(view.range, {metric: ACTIVITY, where, by: ["host", "gpu", "uuid", "job", "rank", "user"]}),
			view.get("map", {from, to, where}),
			eventsIn(view, {entity: port})
		])
		const nics = new Map(map.paths.map(({host, nic}) => [[host, nic].filter(Boolean).join("/"), host]))
		const peers = [
			...[...nics].map(([name, host]) => (host ? link(hostLink(view, host), name) : name)),
			...map.trunks.map(({peer}) => link(view.link("port", {port: peer}), peer))
		]
		const name = port.split("/")[0]
		const trail = [
			[view.link("fabric"), "Fabric"],
			[view.link("fabric", {switch: name}), name]
		]
		const cabled = peers.length ? ["Cabled to", peers.map(peer => [" ", peer])] : "Its cable is not on the map."
		fill(head, heading(port, cabled, trail))

		const marks = {events: happened.events}
		for (const series of queues.series) series.labels = {class: `class ${series.labels.class}`}
		byClass.show(view, charts(view, queues), marks)
		whole.show(view, charts(view, own), marks)
		farEnd.hidden = !nic.series.some(hasData)
		far.show(view, charts(view, nic), marks)

		const rows = rowsOf(behind)
			.filter(row => row.labels.job || Object.keys(row.values).length)
			.map(row => ({...row.labels, ...row}))
		const columns = [
			hostColumn(view),
			linkColumn("GPU", gpuName, row => gpuLink(view, row)),
			linkColumn("Job", "job", ({job}) => jobLink(view, {job})),
			textColumn("Rank", "rank"),
			textColumn("User", "user"),
			...meanColumns(view, rows, ACTIVITY)
		]
		gpus.show(view, columns, rows)
		gpus.element.hidden = !rows.length
		showEvents(events, view, happened)
	}

	return {title: port, element, refresh: 5, load, dates: view => datesOf(view, where)}
}

const namesOf = (view, kind) =>
	[...view.metrics.values()].filter(metric => metric.id && metric.kinds.includes(kind)).map(metric => metric.name)

/** What stayed at zero gets no chart, but for the traffic and the link's state. */
function charts(view, answer) {
	const tells = series => hasData(series) && (summary([series]).max > 0 || /^(net_|link_up)/.test(series.metric))
	const names = new Set(answer.series.filter(tells).map(series => series.metric))
	return [...names].map(name => metricPanel(view, answer, name))
}

import {box, div, fill} from "../lib/dom.js"
import {gpuLink, gpuName, hostLink} from "../lib/entities.js"
import {allDates, jobLink} from "../lib/jobs.js"
import {hasData, rowsOf} from "../lib/metrics.js"
import {Problem} from "../lib/route.js"
import {HOUR} from "../lib/time.js"
import {eventsIn, showEvents} from "../ui/eventlist.js"
import {IncidentNote} from "../ui/incidents.js"
import {Alerted, Panels, metricPanel} from "../ui/panels.js"
import {heading, link, section} from "../ui/parts.js"
import {Table, hostColumn, linkColumn, meanColumns, textColumn} from "../ui/table.js"
import {datesOf} from "./fabric.js"

const ACTIVITY = ["gpu_util", "sm_active"]

export function portPage({port}) {
	if (!port) throw new Problem("The address names no port.")
	const [where, name] = [{port}, port.split("/")[0]]
	const page = endPage(port, "port", where, {
		far: "The NIC at the other end",
		trail: view => [
			[view.link("fabric"), "Fabric"],
			[view.link("fabric", {switch: name}), name]
		],
		peers: (view, {paths, trunks}) => [
			...[...new Set(paths.map(({host, nic}) => [host, nic].filter(Boolean).join("/")))].map(nic =>
				nic.includes("/") ? link(view.link("nic", {nic}), nic) : nic
			),
			...trunks.map(({peer}) => portLink(view, peer))
		],
		farSeries: view => view.series({kind: "nic", where, metric: namesOf(view, "nic")})
	})
	return {...page, dates: view => datesOf(view, where)}
}

export function nicPage({nic}) {
	const [, host, device] = nic?.match(/^([^/]+)\/(.+)$/) ?? []
	if (!host) throw new Problem("The address names no NIC.")
	const where = {host, nic: device}
	const portsOf = ({paths}) => [...new Set(paths.map(path => path.port).filter(Boolean))]
	const page = endPage(nic, "nic", where, {
		far: "The switch at the other end",
		trail: view => [
			[view.link(""), "Fleet"],
			[hostLink(view, host), host]
		],
		peers: (view, map) => portsOf(map).map(port => portLink(view, port)),
		/** @param {View} view */
		farSeries(view, map) {
			const ask = {kind: "port", where: {port: portsOf(map)}, by: "port", metric: namesOf(view, "port")}
			return ask.where.port.length ? view.series(ask) : {series: []}
		}
	})
	return {...page, dates: view => allDates(view, HOUR)}
}

const portLink = (view, port) => link(view.link("port", {port}), port)

/** One end of a cable, with what its other end counts and the GPUs that use it. */
function endPage(title, kind, where, end) {
	const [head, incidents, alerted] = [box("heading"), new IncidentNote(), new Alerted()]
	const [whole, byClass, far] = [new Panels(), new Panels("activity in any queue"), new Panels()]
	const farEnd = section(end.far, null, far)
	const gpus = new Table("gpus", "GPUs and jobs behind it")
	const events = new Table("events", "Events")
	const element = div(
		[head, incidents, alerted],
		section("Each traffic class", null, byClass),
		section("The whole port", null, whole),
		[farEnd, gpus, events]
	)

	/** @param {View} view */
	async function load(view) {
		const {from, to} = view.range
		const ask = kind => ({kind, where, metric: namesOf(view, kind)})
		const [own, queues, behind, map, happened] = await Promise.all([
			view.mainSeries(ask(kind)),
			view.series({...ask("queue"), by: "class"}),
			view.totals(view.range, {metric: ACTIVITY, where, by: ["host", "gpu", "uuid", "job", "rank", "user"]}),
			view.get("map", {from, to, where}),
			eventsIn(view, {entity: title}),
			incidents.load(view, one => one.host === title.split("/")[0])
		])
		const [other, peers] = [await end.farSeries(view, map), end.peers(view, map)]
		const cabled = peers.length ? ["Cabled to", peers.map(peer => [" ", peer])] : "Its cable is not on the map."
		fill(head, heading(title, cabled, end.trail(view)))

		const marks = {events: happened.events}
		for (const series of queues.series) series.labels = {class: `class ${series.labels.class}`}
		alerted.show(view, [queues, own], marks)
		byClass.show(view, charts(view, queues), marks)
		whole.show(view, charts(view, own), marks)
		farEnd.hidden = !other.series.some(hasData)
		far.show(view, charts(view, other), marks)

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

	return {title, element, refresh: 5, load}
}

const namesOf = (view, kind) =>
	[...view.metrics.values()].filter(metric => metric.id && metric.kinds.includes(kind)).map(metric => metric.name)

/** What stayed at zero gets no chart, but for the traffic and the link's state. */
function charts(view, answer) {
	const tells = series => hasData(series) && (series.overall.max > 0 || /^(net_|link_up)/.test(series.metric))
	const names = new Set(answer.series.filter(tells).map(series => series.metric))
	return [...names].map(name => metricPanel(view, answer, name))
}

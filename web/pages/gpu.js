// One GPU, by its UUID or by its place in a host, or one MIG instance.

import {get} from "../lib/api.js"
import {downloadCsv} from "../lib/csv.js"
import {box, div, fill, h} from "../lib/dom.js"
import {MIG_LABELS, gpuLink, gpuName, hostLink, labelsAt, migName} from "../lib/entities.js"
import {quantity} from "../lib/format.js"
import {OWN_DATES, jobLink} from "../lib/jobs.js"
import {OVERVIEW, metricsOf, rowsOf, seriesOf} from "../lib/metrics.js"
import {Problem} from "../lib/route.js"
import {MINUTE} from "../lib/time.js"
import {CustomMetrics} from "../ui/custom.js"
import {eventColumns, eventsIn, showEvents} from "../ui/eventlist.js"
import {holdsOn, holdsPanel, workload} from "../ui/holds.js"
import {IncidentNote} from "../ui/incidents.js"
import {Alerted, Panels, metricPanels, throttlePanel} from "../ui/panels.js"
import {heading, labelFacts, link, section} from "../ui/parts.js"
import {
	Table,
	csvRows,
	labelColumns,
	linkColumn,
	meanColumns,
	percentColumn,
	textColumn,
	timeColumn
} from "../ui/table.js"

const MOST_EVENTS = 10_000

export function gpuPage({uuid, host, gpu}) {
	if (!uuid && !(host && gpu)) throw new Problem("The address names no GPU.")
	return devicePage("gpu", uuid ? {uuid} : {host, gpu})
}

export function migPage({uuid}) {
	if (!uuid) throw new Problem("The address names no MIG instance.")
	return devicePage("mig", {uuid})
}

function devicePage(kind, where) {
	const [head, incidents, alerted] = [box("heading"), new IncidentNote(), new Alerted()]
	const identity = div()
	const panels = new Panels()
	const custom = new CustomMetrics("Custom metrics", "custom")
	let [ownFigures, customFigures] = [[], []]
	const instances = new Table("instances", "MIG instances")
	const history = h("button", {type: "button"}, "Download whole history")
	const events = new Table("events", "Events", {tools: history})
	const figures = new Table("metrics", "Figures", {rows: 100})
	const cards = new Table("cards", "Cards that have held this slot")
	const element = div([head, incidents, identity, alerted, instances], section("Metrics", null, panels), [
		custom,
		events,
		figures,
		cards
	])
	const title = where.uuid ?? `${where.host} ${gpuName(where)}`

	/** Events are filed under a UUID, or under an index where none is known. */
	async function ownEvents(ask, spans) {
		if (where.uuid) return ask({entity: where.uuid})
		const own = new Set([Number(where.gpu), ...spans.map(span => span.labels.uuid)])
		const answer = await ask({host: where.host})
		return {...answer, events: answer.events.filter(event => own.has(event.entity))}
	}

	/** @param {View} view */
	async function load(view) {
		const metric = metricsOf(view, kind)
		const [answer, {entities: spans}] = await Promise.all([
			view.mainSeries({metric, kind, where}),
			view.get("entities", {kind, where})
		])
		const labels = labelsAt(spans, view.range)
		if (!labels) throw new Problem(`The server knows nothing of ${title}.`)
		const own = hold => (where.uuid ? [hold.uuid, hold.parent].includes(where.uuid) : hold.gpu === where.gpu)
		const [happened, held] = await Promise.all([
			ownEvents(filter => eventsIn(view, filter), spans),
			holdsOn(view, labels.host, own)
		])
		// Agents tell of their jobs only now and then, so a running one's hold may end a little early.
		const latest = view.range.to - (view.range.live ? 2 * MINUTE : 0)
		const last = new Set(held.holds.filter(({to, of}) => to >= (of.end ? view.range.to : latest)).map(hold => hold.of))
		const jobs = [...last].map(job => div(link(jobLink(view, job), workload(job))))
		const caption = view.range.live ? "Workload" : "Workload at the range's end"
		fill(head, headingOf(view, kind, labels))
		fill(identity, labelFacts(labels, view.status.jobs ? [[caption, jobs.length ? jobs : "none known"]] : []))
		const shading = seriesOf(answer, "throttle")[0]?.mean
		const charts = [holdsPanel(view, answer, held), throttlePanel(answer), ...metricPanels(view, answer)]
		alerted.show(view, [answer], {events: happened.events, shading})
		panels.show(view, charts, {events: happened.events, shading})
		showEvents(events, view, happened)
		history.onclick = () => saveHistory(view, spans, labels)
		await Promise.all([
			incidents.load(view, one => one.host === labels.host),
			loadFigures(view, answer, metric),
			custom.load(view, {kind, where}, {events: happened.events, shading}, rows => {
				customFigures = rows
				showFigures(view, answer)
			}),
			kind === "gpu" && loadInstances(view, answer, labels),
			kind === "gpu" && loadCards(view, labels)
		])
	}

	async function saveHistory(view, spans, {uuid, serial, model}) {
		const card = Object.entries({Serial: serial, Model: model})
		const known = value => event => (event.entity === uuid ? value : null)
		const columns = card.map(([title, value]) => ({title, value: known(value)}))
		const all = await ownEvents(allEvents, spans)
		downloadCsv(view, `events-${title}`, csvRows([...eventColumns(view), ...columns], all.events))
	}

	/** @param {View} view */
	async function loadFigures(view, range, metric) {
		const [row] = rowsOf(await view.totals(range, {metric, kind, where}))
		ownFigures = Object.entries(row?.values ?? {}).map(([name, values]) => ({...view.metrics.get(name), ...values}))
		showFigures(view, range)
	}

	function showFigures(view, {from, to}) {
		figures.show(view, FIGURE_COLUMNS, [...ownFigures, ...customFigures], view.zone.span(from, to))
	}

	/** @param {View} view */
	async function loadInstances(view, range, {uuid}) {
		if (!uuid || !view.status.entities.mig) return
		const params = {metric: OVERVIEW, kind: "mig", where: {parent: uuid}, by: MIG_LABELS}
		const rows = rowsOf(await view.totals(range, params))
		const href = row => view.link("mig", {uuid: row.labels.uuid})
		const name = linkColumn("Instance", row => migName(row.labels), href)
		instances.show(view, [name, ...meanColumns(view, rows, OVERVIEW)], rows, "Means over the range")
		instances.element.hidden = !rows.length
	}

	/** @param {View} view */
	async function loadCards(view, {host, gpu}) {
		if (gpu == null) return
		const {entities} = await view.get("entities", {where: {host, gpu}})
		const rows = [...Map.groupBy(entities, span => span.labels.uuid).values()].map(spans => ({
			...spans.at(-1),
			from: spans[0].from
		}))
		const dates = ({labels, from, to}) => gpuLink(view, labels, labels.uuid ? OWN_DATES : {from, to})
		const columns = [
			linkColumn("UUID", row => row.labels.uuid ?? "not known", dates),
			...labelColumns(rows, {serial: "Serial", model: "Model"}),
			timeColumn(view, "From", "from"),
			timeColumn(view, "To", "to")
		]
		cards.show(view, columns, rows)
		cards.element.hidden = rows.length < 2
	}

	return {title, element, subject: {where, kind}, load}
}

/** Newest first. Not through the view, whose requests end when it is refreshed. */
async function allEvents(filter, to = null) {
	const {events, truncated} = await get("events", {...filter, to, limit: MOST_EVENTS})
	if (!truncated) return {events}
	const oldest = events.at(-1).time // of which second some may be left out
	const whole = events.filter(event => event.time > oldest)
	if (!whole.length) throw new Problem(`A download takes ${MOST_EVENTS} events of one second at most.`)
	return {events: whole.concat((await allEvents(filter, oldest + 1)).events)}
}

function headingOf(view, kind, labels) {
	const trail = [
		[view.link(""), "Fleet"],
		[hostLink(view, labels.host), labels.host]
	]
	if (kind === "gpu") return heading(gpuName(labels), labels.model, trail)
	const parent = {...labels, uuid: labels.parent}
	return heading(migName(labels), labels.model, [...trail, [gpuLink(view, parent), gpuName(parent)]])
}

/** A column that only one type of metric has, in each row's own unit. */
function figure(title, type, field) {
	const value = row => (row.type === type ? row[field] : null)
	const mark = row => (row.approximate && value(row) != null ? "≈ " : "")
	return {title, value, numeric: true, show: row => mark(row) + quantity(value(row), row.unit)}
}

const FIGURE_COLUMNS = [
	...Object.entries({title: "Metric", name: "Name", type: "Kind", unit: "Unit"}).map(([name, title]) =>
		textColumn(title, name)
	),
	figure("Mean", "gauge", "mean"),
	figure("Min", "gauge", "min"),
	figure("Max", "gauge", "max"),
	figure("Increase", "counter", "increase"),
	figure("Last reading", "counter", "last"),
	percentColumn("Coverage", "coverage")
]

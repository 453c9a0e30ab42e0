import {box, div, fill, h} from "../lib/dom.js"
import {FAULT_NAMES} from "../lib/events.js"
import {number, quantity} from "../lib/format.js"
import {BASES} from "../lib/jobs.js"
import {OVERVIEW, rowsOf, seriesOf} from "../lib/metrics.js"
import {DAY, HOUR, MINUTE} from "../lib/time.js"
import {attention} from "../ui/attention.js"
import {eventsIn, showEvents} from "../ui/eventlist.js"
import {HeatMap, heatMapLabels} from "../ui/heatmap.js"
import {Panels, metricPanel} from "../ui/panels.js"
import {Choice, approximate, heading, muted, section, tile} from "../ui/parts.js"
import {Table, hostColumn, labelColumns, meanColumns, numberColumn} from "../ui/table.js"
import {allocation, teamPanels, trendPanels} from "../ui/trends.js"

// Labels that tell single devices apart, and so make no useful groups.
const IDENTITIES = "uuid gpu serial minor bus_id parent instance profile".split(" ")
// Figures for each GPU cost by GPUs times days, so a large fleet gets the range's last days.
const GPU_DAYS = 25_000
const HOSTS_AT_ONCE = 1024 // GPUs
const TEAM = "account"

export function fleetPage() {
	const urgent = box("card attention")
	const tiles = box("tiles")
	const split = new Choice("Split by", "by")
	const [top, others] = [new Panels("utilisation"), new Panels()]
	const colouring = new Choice("Colour by", "metric")
	const moment = new Choice("Time", "at")
	const map = new HeatMap()
	const mapSection = section("Every GPU", [colouring, moment], map)
	const hosts = new Table("hosts", "Hosts")
	const hostsPlace = div(hosts)
	const faults = new Table("faults", "Faults", {rows: 6})
	const hint = h("span", {class: "muted hint"}, "Drag or click on a chart to zoom in")
	const othersSection = section("More trends", null, others)
	mapSection.hidden = othersSection.hidden = true
	const element = div(
		[box("heading", heading("Fleet")), tiles],
		box("beside", section("Trend", [hint, split], top), section("Needs attention", null, urgent)),
		[mapSection, othersSection, hostsPlace, faults]
	)
	// The parts of a live page are refreshed each at its own pace, and build on the last trend.
	let by, trend, drawTop, ofJobs, events, present, coloured

	/** @param {View} view */
	async function load(view) {
		const labels = view.status.labels.filter(name => !IDENTITIES.includes(name))
		const teams = view.status.jobs ? [[TEAM, "team"]] : []
		by = view.params.by
		split.show([["", "nothing"], ...teams, ...labels.map(name => [name, name])], by ?? "")
		if (!view.refreshing) [ofJobs, events, present, hostsLoad] = [[], {events: []}, null, null]
		const short = view.range.to - view.range.from <= HOUR
		// The first chart has the server to itself. Nothing waits for more than it needs.
		await view.part("trend", short ? 0 : 5, () => loadTrend(view))
		const at = view.params.at ?? (view.range.live ? "end" : "range")
		const range = at === "end" ? lastMinute(view.range) : affordable(view, trend)
		const more = view.part("more", short ? 2 : 5, () => loadMore(view))
		const hasChosen = seriesOf(trend, view.params.metric ?? OVERVIEW[0]).length
		const grid = async () => {
			if (!hasChosen) await more
			await view.part("map", at === "end" ? 2 : 10, () => loadMap(view, range, at))
		}
		await Promise.all([
			more,
			grid(),
			view.part("faults", 3, () => loadFaults(view)),
			view.part("jobs", 10, async () => {
				ofJobs = await (by === TEAM ? teamPanels(view, trend) : allocation(view, trend, by))
				drawTop()
			}),
			view.part("attention", 5, async () => fill(urgent, await attention(view)))
		])
		showMetrics(view)
		hostsLoad = () => view.part("hosts", 10, () => loadHosts(view, range)).catch(view.fail)
		if (view.status.entities.gpu <= HOSTS_AT_ONCE || isNear) await hostsLoad()
		else if (!view.refreshing) hosts.element.hidden = true
	}

	// A large fleet's table of hosts costs the server most, and is out of sight until scrolled to.
	let [hostsLoad, isNear] = [null, false]
	const near = new IntersectionObserver(entries => (isNear = entries.at(-1).isIntersecting) && hostsLoad?.(), {
		rootMargin: "400px"
	})
	near.observe(hostsPlace)

	const grouping = () => (by === TEAM ? null : by)
	const metricsIn = answer => OVERVIEW.filter(name => seriesOf(answer, name).length)
	const showMetrics = view => coloured && colouring.showMetrics(view, present ?? [coloured], coloured)

	/** @param {View} view */
	async function loadTrend(view) {
		trend = await view.mainSeries({metric: Object.keys(BASES), by: grouping()})
		drawTop = () => {
			const panels = by === TEAM ? ofJobs : trendPanels(view, trend, ofJobs, by)
			if (by !== TEAM || panels.length) top.show(view, panels, events)
		}
		drawTop()
	}

	async function loadFaults(view) {
		events = await eventsIn(view, {name: FAULT_NAMES})
		if (events.events.length) drawTop()
		showEvents(faults, view, events)
	}

	/** @param {View} view */
	async function loadMore(view) {
		const rest = OVERVIEW.filter(name => !(name in BASES))
		const more = await view.series({metric: rest, by: grouping()})
		const all = {series: [...trend.series, ...more.series], overall: {...trend.overall, ...more.overall}}
		present = metricsIn(all)
		fill(tiles, present.length > 0 && tilesOf(view, all))
		others.show(
			view,
			rest.map((name, i) => metricPanel(view, more, name, {wide: !i}))
		)
		othersSection.hidden = !metricsIn(more).length
	}

	const when = (view, {from, to}) => `Means, ${view.zone.span(from, to)}`

	/** @param {View} view */
	async function loadMap(view, range, at) {
		const known = present ?? metricsIn(trend)
		const metric = known.includes(view.params.metric) ? view.params.metric : known[0]
		if (!metric) return (mapSection.hidden = true)
		const gpus = await view.totals(range, {metric, by: heatMapLabels(view)})
		const times = {end: view.range.live ? "now" : "end of the range", range: "over the range"}
		coloured = metric
		showMetrics(view)
		moment.show(Object.entries(times), at)
		const rough = gpus.series.some(series => series.approximate) && approximate()
		map.show(view, gpus.series, view.metrics.get(metric), [muted(when(view, range)), rough])
		mapSection.hidden = false
	}

	/** @param {View} view */
	async function loadHosts(view, range) {
		if (!present.length) return (hosts.element.hidden = true)
		const by = ["host", "cluster", "rack", "model"]
		const rows = rowsOf(await view.totals(range, {metric: present, by}))
		const columns = [
			hostColumn(view),
			...labelColumns(rows, {cluster: "Cluster", rack: "Rack", model: "Model"}),
			numberColumn("GPUs", "entities"),
			...meanColumns(view, rows, present)
		]
		hosts.show(view, columns, rows, when(view, range))
	}

	return {title: "Fleet", element, subject: {}, paced: true, load}
}

const lastMinute = ({to}) => ({from: to - MINUTE, to})

/** Long ranges take the trend's edges, which lie on whole rollups and so are cheap and exact.
 * @param {View} view */
function affordable(view, trend) {
	const {from, to} = view.range.to - view.range.from > 6 * HOUR ? trend : view.range
	const days = Math.ceil(GPU_DAYS / view.status.entities.gpu)
	return {from: Math.max(from, to - days * DAY), to}
}

function tilesOf(view, {overall}) {
	const mean = (name, note) => {
		const {title, unit} = view.metrics.get(name)
		return tile(title, quantity(overall[name].mean, unit), overall[name].seconds ? note : "not reported")
	}
	return [
		tile("GPUs", number(overall.gpu_util.entities), "in this range"),
		mean("gpu_util", "mean"),
		mean("sm_active", "mean, where reported"),
		mean("power", "mean for one GPU")
	]
}

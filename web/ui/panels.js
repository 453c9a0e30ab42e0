// Charts of the API's answers.

import {arrange, box, h} from "../lib/dom.js"
import {NONE, quantity, share} from "../lib/format.js"
import {hasData, seriesOf, slowdowns} from "../lib/metrics.js"
import {Chart} from "./chart.js"
import {approximate, badge, heatScale, muted, section} from "./parts.js"
import {COLOURS, heatColour, heatTop, lanePlot, linePlot} from "./plots.js"

const MOST_LINES = 2 * COLOURS
const MOST_READINGS = 8
// Counters of traffic and of time spent mean more as rates, which do not change with the zoom.
const RATES = new Map([
	["MiB", {unit: "MiB/s", factor: 1}],
	["µs", {unit: "%", factor: 1e-4}]
])
const THIN_COVERAGE = 0.9
const SETTINGS = ["mem_total", "power_limit"]

/** A grid of charts that last from one load to the next, and so keep the keyboard's focus. */
export class Panels {
	#charts = new Map()
	#empty
	element = box("panels")

	constructor(what = "data") {
		this.#empty = h("p", {class: "card empty"}, `No ${what} in this range.`)
	}

	/** `marks` has the `events` and `shading` that every chart shows. */
	show(view, panels, marks = {}) {
		panels = panels.filter(Boolean)
		const old = this.#charts
		this.#charts = new Map(panels.map(({key}) => [key, old.get(key) ?? new Chart()]))
		const charts = [...this.#charts.values()]
		arrange(this.element, charts.length ? charts.map(chart => chart.element) : [this.#empty])
		panels.forEach((panel, i) => charts[i].element.classList.toggle("wide", Boolean(panel.wide)))
		panels.forEach((panel, i) => charts[i].show(view, {...marks, ...panel}))
	}
}

/** For a page that an alert led to: the chart of the metric that it fired on. */
export class Alerted {
	#panels = new Panels()
	element = section("What the alert saw", null, this.#panels)

	constructor() {
		this.element.hidden = true
	}

	show(view, answers, marks) {
		const name = view.params.alerted
		const charts = answers.map(
			answer =>
				name &&
				view.metrics.get(name)?.type !== "mask" &&
				seriesOf(answer, name).length &&
				metricPanel(view, answer, name)
		)
		const chart = charts.find(Boolean)
		this.element.hidden = !chart
		this.#panels.show(view, [chart], marks)
	}
}

export function notes(answer, name, title = "") {
	const all = answer.overall[name]
	const why = "The share of GPU or host time in this range that has this metric"
	return [
		all.approximate && approximate(),
		all.coverage < THIN_COVERAGE &&
			badge(`${title} ${Math.round(100 * all.coverage) || "<1"}% coverage`.trim(), "", why)
	]
}

/** A line for each group of an answer. Null if the metric has no data. */
export function metricPanel(view, answer, name, {wide = false, height = undefined} = {}) {
	const metric = view.metrics.get(name)
	const counter = metric.type === "counter"
	const rate = counter && RATES.get(metric.unit)
	const groups = answer.series.filter(series => series.metric === name)
	// A group keeps its colour in every chart, also where another has no data.
	const lines = groups.slice(0, MOST_LINES).flatMap((series, style) => {
		if (!hasData(series)) return []
		const [label] = Object.entries(series.labels)
		const line = {style, name: label && (label[1] ?? `no ${label[0]}`)}
		if (rate) return {...line, ...rateOf(series, rate.factor)}
		if (counter) return {...line, mean: series.increase, overall: {mean: series.overall.increase}}
		const band = groups.length === 1 && {min: series.min, max: series.max}
		return {...line, mean: series.mean, ...band, overall: series.overall}
	})
	if (!lines.length) return null

	const options = {height, overallName: counter && !rate ? "in all" : "mean"}
	return {
		key: name,
		title: `${metric.title}${counter && !rate ? ", increase" : ""}`,
		notes: [notes(answer, name), cut(groups)],
		answer,
		wide,
		plot: linePlot(lines, (rate || metric).unit, options)
	}
}

/** A counter's mean is its rate. */
function rateOf({mean, overall}, factor) {
	return {mean: mean.map(n => n && n * factor), overall: {mean: overall.mean * factor}}
}

/** A chart of lines, as for `linePlot`. Null if none has data. */
export function linesPanel(title, answer, all, unit, {wide = false, height = undefined}) {
	const lines = all
		.slice(0, MOST_LINES)
		.flatMap((line, style) => (line.mean.some(n => n != null) ? {style, ...line} : []))
	if (!lines.length) return null
	return {key: title, title, notes: cut(all), answer, wide, plot: linePlot(lines, unit, {height})}
}

const cut = ({length}) => length > MOST_LINES && badge(`first ${MOST_LINES} of ${length}`, "caution")

/** A chart for each metric that tells something: not a limit or an error count that stood still. */
export function metricPanels(view, answer) {
	const tells = series => {
		const {type, unit, id} = view.metrics.get(series.metric)
		const {min, max} = series.overall
		if (type === "mask") return false
		if (series.metric === "energy") return !seriesOf(answer, "power").length
		if (SETTINGS.includes(series.metric)) return min < max
		return unit || id === null || max > 0
	}
	const telling = answer.series.filter(hasData).filter(tells)
	return telling.map(series => metricPanel(view, answer, series.metric))
}

/** A lane for each group, coloured by its mean. `describe` gives a group's `name` and `href`. */
export function heatPanel(view, answer, name, describe) {
	const {title, unit} = view.metrics.get(name)
	if (!seriesOf(answer, name).length) return null
	const groups = answer.series.filter(series => series.metric === name)
	const lanes = groups.map(series => ({...describe(series.labels), values: series.mean}))
	const means = lanes.flatMap(lane => lane.values)
	const top = heatTop(means, unit)
	const reading = (lane, i) => h("span", {}, muted(lane.name), h("b", {}, quantity(lane.values[i], unit)))
	const legend = (i, lane) => {
		const read = lanes.length <= MOST_READINGS ? lanes : lane && [lane]
		return i !== null && read ? read.map(lane => reading(lane, i)) : heatScale(top, unit)
	}
	return {
		key: "heat",
		title: `${title} of each GPU`,
		notes: notes(answer, name),
		answer,
		wide: true,
		plot: lanePlot(lanes, {colourOf: heatColour(top), legend})
	}
}

/** When clocks were held down, and why. A mask's `max` has every bit that was set. */
export function throttlePanel(answer) {
	const [series] = seriesOf(answer, "throttle")
	if (!series) return null
	const legend = i => {
		const part = i === null ? series.overall.mean : series.mean[i]
		const mask = i === null ? series.overall.max : series.max[i]
		const figure = [h("b", {}, part == null ? NONE : share(part)), muted("of the time")]
		const none = i === null ? "none in the data there is" : "not throttled"
		const key = h("i", {class: "key throttle"})
		return h("span", {}, key, part === 0 ? none : figure, slowdowns(mask).join(", "))
	}
	const colourOf = part => (part >= 0.5 ? "throttle" : part ? "throttle-soft" : "grid")
	return {
		key: "throttle",
		title: "Throttling",
		notes: notes(answer, "throttle"),
		answer,
		wide: true,
		shading: [],
		plot: lanePlot([{name: "", values: series.mean}], {colourOf, legend})
	}
}

// What a chart draws on its time axis: lines with bands, or lanes of colour.

import {h} from "../lib/dom.js"
import {brief, interval, quantity, unitFor, withUnit} from "../lib/format.js"
import {muted} from "./parts.js"
import {heatLevel} from "./theme.js"

export const COLOURS = 6

const LEFT = 62
const LANES_PX = 512
const STEPS_FROM_PX = 5 // wider buckets are drawn level, so that each one can be seen
const DASHES = [[], [6, 3]]

function clip({pen, left, right, top, bottom}) {
	pen.save()
	pen.beginPath()
	pen.rect(left, top - 2, right - left, bottom - top + 4)
	pen.clip()
}

/** What shows through where a lane has no data. */
function hatching({pen, colour}) {
	const tile = h("canvas", {width: 6, height: 6}).getContext("2d")
	tile.fillStyle = colour("line")
	for (let i = 0; i < 6; i++) tile.fillRect(i, 5 - i, 1, 1)
	return pen.createPattern(tile.canvas, "repeat")
}

/** The buckets with data, as runs of neighbours. Nothing is drawn between runs. */
function runs(values) {
	const found = []
	values.forEach((value, i) => {
		if (value == null) return
		if (values[i - 1] == null) found.push([])
		found.at(-1).push(i)
	})
	return found
}

function outline(run, values, xs, y) {
	if ((xs.at(-1) - xs[0]) / values.length < STEPS_FROM_PX && run.length > 1) {
		return run.map(i => [(xs[i] + xs[i + 1]) / 2, y(values[i])])
	}
	return run.flatMap(i => [xs[i], Math.max(xs[i + 1], xs[i] + 2)].map(x => [x, y(values[i])]))
}

function trace(pen, points) {
	pen.beginPath()
	for (const [x, y] of points) pen.lineTo(x, y)
}

/** Round values from zero, or from below it, to past the largest. */
function valueAxis(lines, baseUnit) {
	let [low, high] = [0, baseUnit === "%" ? 100 : 0]
	for (const {mean, min = mean, max = mean} of lines) {
		low = Math.min(low, ...min.filter(Boolean))
		high = Math.max(high, ...max.filter(Boolean))
	}
	high = low === high ? 1 : Number(high.toPrecision(4)) // 100.0001% needs no further tick
	const {factor, unit} = unitFor(high, baseUnit)
	const least = (high - low) / factor / 4
	const power = 10 ** Math.floor(Math.log10(least))
	const step = [1, 2, 2.5, 5, 10].find(n => n * power >= least) * power
	const [first, last] = [Math.floor(low / factor / step), Math.ceil(high / factor / step)]
	return Array.from({length: last - first + 1}, (_, i) => (first + i) * step).map(value => ({
		value: value * factor,
		label: withUnit(brief(value), unit)
	}))
}

/**
 * Each line has `mean` by bucket, and may have the server's `overall` figures for the range, `min`
 * and `max` for a band, a `name`, a `style`: its number among the colours, and `edges` of its own buckets.
 */
export function linePlot(lines, unit, {height = 124, overallName = "mean"} = {}) {
	const ticks = valueAxis(lines, unit)
	const [low, high] = [ticks[0].value, ticks.at(-1).value]

	function draw(frame) {
		const {pen, colour, left, right, bottom} = frame
		const y = value => bottom - ((value - low) / (high - low)) * height
		pen.textAlign = "right"
		for (const {value, label} of ticks) {
			pen.fillStyle = colour(value ? "grid" : "line")
			pen.fillRect(left, Math.round(y(value)), right - left, 1)
			pen.fillStyle = colour("muted")
			pen.fillText(label, left - 7, y(value), left - 8)
		}
		clip(frame)
		pen.lineJoin = "round"
		for (const {mean, min, max, edges, style = 0} of lines) {
			const xs = edges?.map(frame.x) ?? frame.xs
			pen.fillStyle = pen.strokeStyle = colour(`series${style % COLOURS}`)
			pen.setLineDash(DASHES[Math.floor(style / COLOURS)])
			for (const run of runs(mean)) {
				if (min) {
					// The band's edge is stroked, since a one-bucket spike has next to no area.
					trace(pen, [...outline(run, max, xs, y), ...outline(run, min, xs, y).reverse()])
					Object.assign(pen, {globalAlpha: 0.12, lineWidth: 1}).fill()
					Object.assign(pen, {globalAlpha: 0.35}).stroke()
				}
				Object.assign(pen, {globalAlpha: 1, lineWidth: 1.5})
				const points = outline(run, mean, xs, y)
				trace(pen, points)
				pen.stroke()
				// A speck of data in a long range must not be missed.
				if (points.at(-1)[0] - points[0][0] < 4) pen.fillRect(points[0][0] - 2, points[0][1] - 2, 5, 5)
			}
		}
		pen.restore()
	}

	function entry({name, style = 0, overall, edges, ...line}, i, {time}) {
		if (edges && i !== null) i = edges.findIndex(edge => edge > time) - 1
		const figures = i === null ? overall : {mean: line.mean[i], min: line.min?.[i], max: line.max?.[i]}
		const {mean, min, max} = figures ?? {}
		const key = h("i", {class: `key series${style % COLOURS} ${style < COLOURS ? "" : "dashed"}`})
		return h(
			"span",
			{},
			key,
			name ?? (i === null && muted(overallName)),
			figures && (mean == null ? muted("no data") : h("b", {}, quantity(mean, unit))),
			min < max && lines.length <= 2 && muted(interval(min, max, unit))
		)
	}

	return {height, left: LEFT, draw, legend: (i, at) => lines.map(line => entry(line, i, at))}
}

/**
 * Each lane has a `name`, `values` by bucket and perhaps an `href`. `colourOf` names a value's
 * colour, and `legend` takes a bucket and the lane under the pointer.
 */
export function lanePlot(lanes, {colourOf, legend}) {
	const {pitch, thick, laneAt, drawNames, ...size} = laneLayout(lanes)

	function draw(frame) {
		const {pen, colour, xs, left, right, top} = frame
		drawNames(frame)
		pen.fillStyle = hatching(frame)
		lanes.forEach((_, row) => pen.fillRect(left, top + row * pitch, right - left, thick))
		clip(frame)
		lanes.forEach(({values}, row) => {
			values.forEach((value, i) => {
				if (value == null) return
				const [start, end] = [Math.floor(xs[i]), Math.ceil(xs[i + 1])]
				pen.fillStyle = colour(colourOf(value))
				pen.fillRect(start, top + row * pitch, end - start, thick)
			})
		})
		pen.restore()
	}

	const linkAt = at => at.onLabel && laneAt(at)?.href
	return {...size, draw, legend: (i, at) => legend(i, laneAt(at)), linkAt}
}

/** Many lanes get thinner, and then only some have room for their name. */
export function laneLayout(lanes) {
	const pitch = Math.max(1, Math.min(18, Math.floor(LANES_PX / lanes.length)))
	const every = 2 ** Math.ceil(Math.log2(Math.ceil(12 / pitch)))
	const longest = Math.max(...lanes.map(lane => lane.name.length))
	function drawNames({pen, colour, left, top}) {
		pen.textAlign = "right"
		lanes.forEach(({name, href}, row) => {
			pen.fillStyle = colour(href ? "accent" : "muted")
			if (row % every === 0) pen.fillText(name, left - 7, top + (row + 0.5) * pitch, left - 8)
		})
	}
	return {
		height: lanes.length * pitch,
		left: Math.max(LEFT, Math.min(150, 7 * longest)),
		pitch,
		thick: pitch - Math.min(2, Math.floor(pitch / 6)),
		laneAt: ({y}) => (y == null ? null : lanes[Math.floor(y / pitch)]),
		drawNames
	}
}

export const heatColour = top => value => `heat${heatLevel(value / top)}`

/** The value at the hot end of a scale. */
export function heatTop(values, unit) {
	return unit === "%" ? 100 : values.reduce((top, value) => Math.max(top, value), 0) || 1
}

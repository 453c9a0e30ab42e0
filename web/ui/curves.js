// Charts of runs' metrics. Unlike the hardware's, their values need not start at zero, and their
// points come when a step is done.

import {h} from "../lib/dom.js"
import {number, withUnit} from "../lib/format.js"
import {change} from "../lib/route.js"
import {STEP_TIME, precise, titleOf} from "../lib/runs.js"
import {badge, muted} from "./parts.js"
import {COLOURS} from "./plots.js"

const LEFT = 62
const GAP = 8 // times the usual distance between points
const DASHES = [[], [6, 3], [2, 2], [10, 3, 2, 3]]

export const SCALES = ["linear", "log"].map(name => [name, name])

export function key(style) {
	const pattern = ["solid", "dashed", "dotted", "double"][Math.floor(style / COLOURS) % DASHES.length]
	return h("i", {class: `key series${style % COLOURS}`, style: `display: inline-block; border-top-style: ${pattern}`})
}

function roundStep(least) {
	const power = 10 ** Math.floor(Math.log10(least))
	return [1, 2, 5, 10].find(n => n * power >= least) * power
}

function multiples(step, from, to) {
	const first = Math.ceil(from / step)
	return Array.from({length: Math.floor(to / step) - first + 1}, (_, i) => (first + i) * step)
}

/** Ticks, and the share of the height at which a value lies. */
function valueAxis(values, log) {
	const scale = log ? Math.log10 : value => value / 4 // the widest range must not overflow
	const known = values
		.filter(value => value != null)
		.map(scale)
		.filter(Number.isFinite)
	let [low, high] = known.length ? [Math.min, Math.max].map(end => known.reduce((a, b) => end(a, b))) : [0, 1]
	const margin = Math.max(
		(high - low) / 25,
		low === high ? Math.abs(low) / 10 || 0.25 : 0,
		Math.abs(low) * 1e-9,
		1e-300
	)
	;[low, high] = [low - margin, high + margin]
	const [least, most] = [low, high].map(log ? end => Math.min(10 ** end, Number.MAX_VALUE) : end => end)
	const ticks =
		log && high - low >= 2
			? multiples(Math.ceil((high - low) / 5), low, high).map(power => 10 ** power)
			: multiples(roundStep(((most - least) * (log ? 1 : 4)) / 5), ...(log ? [least, most] : [4 * low, 4 * high]))
	return {ticks, share: value => (scale(value) - low) / (high - low)}
}

/** The points with a value, in stretches. Nothing is drawn across a long silence. */
function stretches({x, mean}) {
	const distances = x.slice(1).map((at, i) => at - x[i])
	const usual = distances.sort((a, b) => a - b)[distances.length >> 1]
	const found = []
	mean.forEach((value, i) => {
		if (value == null) return
		if (mean[i - 1] == null || x[i] - x[i - 1] > GAP * usual) found.push([])
		found.at(-1).push(i)
	})
	return found
}

function curvePlot(curves, width, unit, {log = false, height = 150}) {
	const banded = curves.length === 1
	const lineWidth = curves.length > COLOURS ? 1 : 1.5 // a browser draws the thinner much faster
	const values = curves.flatMap(curve => (banded ? [...curve.min, ...curve.max] : curve.mean))
	const {ticks, share} = valueAxis(values, log)

	function draw({pen, colour, x, left, right, top, bottom}) {
		const y = value => bottom - (log && value <= 0 ? -1 : share(value)) * height
		pen.textAlign = "right"
		pen.fillStyle = colour("line")
		pen.fillRect(left, bottom, right - left, 1)
		for (const value of ticks) {
			pen.fillStyle = colour("grid")
			pen.fillRect(left, Math.round(y(value)), right - left, 1)
			pen.fillStyle = colour("muted")
			pen.fillText(withUnit(precise(value), unit), left - 7, y(value), left - 8)
		}
		pen.save()
		pen.beginPath()
		pen.rect(left, top, right - left, height)
		pen.clip()
		pen.lineJoin = "round"
		for (const curve of curves) {
			const at = i => x(curve.x[i] + width / 2)
			const trace = (...sides) => {
				pen.beginPath()
				for (const [places, column] of sides) for (const i of places) pen.lineTo(at(i), y(column[i]))
			}
			pen.fillStyle = pen.strokeStyle = colour(`series${curve.style % COLOURS}`)
			pen.setLineDash(DASHES[Math.floor(curve.style / COLOURS) % DASHES.length])
			for (const places of stretches(curve)) {
				if (banded) {
					trace([places, curve.max], [places.toReversed(), curve.min])
					Object.assign(pen, {globalAlpha: 0.12, lineWidth: 1}).fill()
					Object.assign(pen, {globalAlpha: 0.35}).stroke()
				}
				trace([places, curve.mean])
				Object.assign(pen, {globalAlpha: 1, lineWidth}).stroke()
				if (at(places.at(-1)) - at(places[0]) < 4) pen.fillRect(at(places[0]) - 2, y(curve.mean[places[0]]) - 2, 5, 5)
			}
			if (banded) pen.fillStyle = colour("fault")
			curve.not_finite.forEach((count, i) => count && pen.fillRect(at(i) - 1, top, 3, 8))
		}
		pen.restore()
	}

	function entry(curve, index, {time}) {
		const i = index === null ? curve.x.length - 1 : curve.x.findLastIndex(at => at <= time)
		const {name, mean, min, max, outlier, step} = curve
		const notFinite = index === null ? curve.not_finite_steps : curve.not_finite[i]
		const isOver = index !== null && time >= curve.x.at(-1) + GAP * width
		if (i < 0 || isOver) return h("span", {}, key(curve.style), name, muted("no data"))
		return h(
			"span",
			{},
			key(curve.style),
			name ?? muted(index === null ? "at the end" : `step ${number(step[i])}`),
			mean[i] != null && h("b", {}, withUnit(precise(mean[i]), unit)),
			banded && min[i] < max[i] && muted(`${precise(min[i])} to ${precise(max[i])}`),
			banded && outlier[i] != null && muted(`farthest out: rank ${outlier[i]}`),
			notFinite > 0 && h("span", {class: "fault"}, `${number(notFinite)} NaN or infinite`)
		)
	}

	return {height, left: LEFT, draw, legend: (i, at) => curves.map(curve => entry(curve, i, at))}
}

/** One metric of an answer of `run_curves`. `describe` gives a run's `name` and `style`. */
export function curvePanel({from, to, width, curves}, metric, {describe = _id => ({style: 0}), ...options}) {
	curves = curves.filter(curve => curve.metric === metric).map(curve => ({...curve, ...describe(curve.id)}))
	if (!curves.length) return null
	const times = Array.from({length: Math.ceil((to - from) / width)}, (_, i) => from + i * width)
	return {
		key: metric,
		title: titleOf(metric),
		notes: curves.some(curve => curve.damaged) && badge("damaged data is left out", "fault"),
		answer: {times, to, step: width},
		wide: true,
		plot: curvePlot(curves, width, metric === STEP_TIME ? "s" : "", options)
	}
}

/** Stands in for the view on a chart whose axis is steps, or seconds since each run began. */
export function axisView({axis, from, to}, params) {
	const range = {from: Number(params.start ?? from), to: Number(params.end ?? to)}
	const whole = Math.round
	const clock = seconds =>
		[seconds / 3600, (seconds / 60) % 60, seconds % 60]
			.map((n, i) => `${Math.floor(n)}`.padStart(i ? 2 : 1, "0"))
			.join(":")
	const write = axis === "step" ? at => number(whole(at)) : clock
	const ticks = (from, to, most) => {
		const least = Math.max(1, (to - from) / most)
		const round = axis !== "step" && [15, 30, 60, 120, 300, 600, 1800, 3600].find(step => least > 10 && step >= least)
		const step = round || (axis !== "step" && least > 3600 ? 3600 * roundStep(least / 3600) : roundStep(least))
		return multiples(step, from, to).map(at => [at, write(at)])
	}
	const noun = axis === "step" ? "step" : "after"
	return {
		range,
		now: Infinity,
		zone: {ticks, moment: at => `${noun} ${write(at)}`, span: (a, b) => `${noun} ${write(a)} to ${write(b)}`},
		zoom: ({from, to}) => change({start: from, end: to}),
		width: axis === "step" ? step => `${number(step)}-step` : undefined
	}
}

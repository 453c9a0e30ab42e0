// The one chart: a time axis with a linked cursor, zooming and event marks. What stands on the axis
// is a plot from plots.js, which has:
//   height, left       the room that it needs, in pixels
//   draw(frame)        paints it
//   legend(index, at)  its figures for one bucket, or for the range when the index is null
//   linkAt(at)         optional: the address behind a spot
// `at` has a `time` and, where the pointer is on this chart, its `y` and whether it is `onLabel`.

import {box, fill, h} from "../lib/dom.js"
import {eventTitle, isFault} from "../lib/events.js"
import {count, duration} from "../lib/format.js"
import {between, zoomedIn, zoomedOut} from "../lib/range.js"
import {change, go} from "../lib/route.js"
import {palette} from "./theme.js"

const TOP = 12
const RIGHT = 12
const AXIS = 22
const TICK_PX = 84
const DRAG_PX = 4
const NEAR_PX = 5
const KEYS = "Arrow keys move the cursor, Enter zooms in and minus zooms out"

// All charts on a page share these times.
let cursor = null
let selection = null

const charts = new WeakMap()
const each = act => document.querySelectorAll(".chart").forEach(node => act(charts.get(node)))
const resizes = new ResizeObserver(changes => {
	for (const {target} of changes) charts.get(target).draw()
})
addEventListener("themechange", () => each(chart => chart.draw()))
addEventListener("hashchange", () => point(null))

function point(time, anchor = null) {
	cursor = time
	selection = anchor === null ? null : [Math.min(anchor, time), Math.max(anchor, time)]
	each(chart => chart.drawCursor())
}

function prepare(canvas, width, height) {
	// The stylesheet sets the width, and the height follows from these proportions.
	canvas.width = Math.round(width * devicePixelRatio)
	canvas.height = Math.round(height * devicePixelRatio)
	const pen = canvas.getContext("2d")
	pen.scale(devicePixelRatio, devicePixelRatio)
	pen.font = `11px ${getComputedStyle(canvas).fontFamily}`
	pen.textBaseline = "middle"
	return pen
}

export class Chart {
	#title = h("h3")
	#notes = h("span", {class: "notes"})
	#canvas = h("canvas")
	#overlay = h("canvas", {class: "overlay"})
	#area = h("div", {class: "plot", tabindex: 0, role: "application"})
	#when = h("span", {class: "when"})
	#legend = box("legend")
	#data = null
	#frame = null
	#overlayPen = null
	#drag = null
	#y = null

	constructor() {
		this.#area.append(this.#canvas, this.#overlay)
		const head = h("figcaption", {}, this.#title, this.#notes, this.#when)
		this.element = h("figure", {class: "card chart"}, head, this.#area, this.#legend)
		charts.set(this.element, this)
		this.#listen()
	}

	/** `answer` gives the buckets. `shading` marks some of them, by a share from 0 to 1 for each. */
	show(view, {title, notes, answer, plot, events = [], shading = []}) {
		const edges = [...answer.times, answer.to]
		this.#data = {view, edges, step: answer.step, plot, events, shading}
		fill(this.#title, title)
		fill(this.#notes, notes)
		this.element.ariaLabel = title
		this.#area.ariaLabel = `${title}. ${KEYS}`
		resizes.observe(this.element)
		this.draw()
	}

	draw() {
		if (!this.element.isConnected) return resizes.unobserve(this.element)
		const {view, edges, plot} = this.#data
		const {from, to} = view.range
		const width = this.#area.clientWidth
		const [left, right, bottom] = [plot.left, width - RIGHT, TOP + plot.height]
		if (right <= left) return
		const x = time => left + ((time - from) / (to - from)) * (right - left)
		const pen = prepare(this.#canvas, width, bottom + AXIS)
		this.#frame = {pen, colour: palette(), x, left, right, top: TOP, bottom, width}
		this.#frame.xs = edges.map(x)
		this.#drawAxis()
		plot.draw(this.#frame)
		this.#drawMarks()
		this.#overlayPen = prepare(this.#overlay, width, bottom + AXIS)
		this.drawCursor()
	}

	#drawAxis() {
		const {pen, colour, x, left, right, bottom, width} = this.#frame
		const {range, zone} = this.#data.view
		pen.textAlign = "center"
		for (const [time, label] of zone.ticks(range.from, range.to, (right - left) / TICK_PX + 1)) {
			pen.fillStyle = colour("line")
			pen.fillRect(Math.round(x(time)), bottom, 1, 5)
			pen.fillStyle = colour("muted")
			const fits = x(time) + pen.measureText(label).width / 2 <= width
			if (fits) pen.fillText(label, x(time), bottom + 14)
		}
	}

	#drawMarks() {
		const {pen, colour, x, xs, left, right, top, bottom} = this.#frame
		pen.fillStyle = colour("throttle")
		this.#data.shading.forEach((part, i) => {
			const [start, end] = [Math.max(left, xs[i]), Math.min(right, xs[i + 1])]
			if (!part || end <= start) return
			pen.globalAlpha = 0.35 + 0.65 * part
			pen.fillRect(start, bottom + 1, Math.max(1, end - start), 4)
		})
		pen.globalAlpha = 1
		for (const event of this.#data.events) {
			const at = x(event.time + 0.5)
			pen.fillStyle = colour(isFault(event) ? "fault" : "muted")
			pen.beginPath()
			if (isFault(event)) {
				pen.moveTo(at - 4, top - 10)
				pen.lineTo(at + 4, top - 10)
				pen.lineTo(at, top - 2)
			} else pen.arc(at, top - 6, 2.5, 0, 2 * Math.PI)
			pen.fill()
		}
	}

	drawCursor() {
		if (!this.#frame) return
		const {colour, x, left, right, top, bottom, width} = this.#frame
		const {view, edges, step, plot} = this.#data
		const pen = this.#overlayPen
		const index = this.#bucketAt(cursor)
		pen.clearRect(0, 0, width, bottom + AXIS)
		if (selection) {
			const [start, end] = selection.map(x)
			pen.fillStyle = colour("selection")
			pen.fillRect(start, top, end - start, bottom - top)
		} else if (index !== null) {
			pen.fillStyle = colour("text")
			pen.fillRect(Math.round(Math.max(left, Math.min(right, x(cursor)))), top, 1, bottom - top)
		}
		let when = `${(view.width ?? duration)(step)} points`
		if (selection) when = view.zone.span(...selection.map(Math.round))
		else if (index !== null) when = view.zone.moment(edges[index], step < 60)
		fill(this.#when, when)
		const figures = plot.legend(index, {time: cursor, y: this.#y})
		fill(this.#legend, figures, index === null ? this.#eventKey() : this.#eventNote())
	}

	#bucketAt(time) {
		const index = time === null ? -1 : this.#data.edges.findIndex(edge => edge > time) - 1
		return index < 0 ? null : index
	}

	#eventKey() {
		const faults = this.#data.events.filter(isFault).length
		return faults > 0 && h("span", {}, h("span", {class: "fault"}, "▼"), count(faults, "fault"))
	}

	#eventNote() {
		const {x} = this.#frame
		const reach = Math.max(NEAR_PX, (x(1) - x(0)) / 2)
		const near = this.#data.events.filter(({time}) => Math.abs(x(time + 0.5) - x(cursor)) < reach)
		if (!near.length) return null
		const more = near.length > 1 && ` and ${near.length - 1} more`
		return h("b", {class: isFault(near[0]) ? "fault" : ""}, eventTitle(near[0]), more)
	}

	#timeAt(event) {
		const {left, right} = this.#frame
		const {from, to} = this.#data.view.range
		const part = (event.clientX - this.#area.getBoundingClientRect().left - left) / (right - left)
		return from + Math.max(0, Math.min(0.999999, part)) * (to - from)
	}

	#linkAt(event) {
		const box = this.#area.getBoundingClientRect()
		const onLabel = event.clientX - box.left < this.#frame.left
		this.#y = event.clientY - box.top - TOP
		return this.#data.plot.linkAt?.({time: this.#timeAt(event), y: this.#y, onLabel})
	}

	#listen() {
		const on = (name, act) => this.#area.addEventListener(name, e => this.#frame && act(e))
		const moved = event => this.#drag && Math.abs(event.clientX - this.#drag.x) >= DRAG_PX
		on("pointerdown", event => {
			if (event.button !== 0) return
			this.#drag = {x: event.clientX, time: this.#timeAt(event)}
			this.#area.setPointerCapture(event.pointerId)
			point(this.#drag.time)
		})
		on("pointermove", event => {
			this.#area.classList.toggle("on-link", Boolean(this.#linkAt(event)))
			point(this.#timeAt(event), moved(event) ? this.#drag.time : null)
		})
		on("pointerup", event => {
			if (!this.#drag) return
			const [start, end, dragged] = [this.#drag.time, this.#timeAt(event), moved(event)]
			this.#drag = null
			if (dragged) this.#zoom(between(Math.min(start, end), Math.max(start, end)))
			else if (this.#linkAt(event)) go(this.#linkAt(event))
			// A finger cannot hover, so its tap only reads the values.
			else if (event.pointerType !== "touch") this.#zoom(zoomedIn(this.#data.view.range, end))
		})
		on("pointerleave", event => event.pointerType !== "touch" && this.#cancel())
		on("pointercancel", () => this.#cancel())
		on("focus", () => (this.#legend.ariaLive = "polite"))
		on("blur", () => (this.#legend.ariaLive = "off"))
		on("keydown", event => {
			if (event.altKey || event.ctrlKey || event.metaKey) return
			if (this.#press(event.key, event.shiftKey ? 10 : 1)) event.preventDefault()
		})
	}

	/** A view whose axis is not time has its own `zoom`, and `width` to name a bucket's. */
	#zoom(range) {
		;(this.#data.view.zoom ?? change)(range)
	}

	#cancel() {
		this.#drag = this.#y = null
		point(null)
	}

	#press(key, stride) {
		const {view, step} = this.#data
		const {from, to} = view.range
		const time = cursor ?? (from + to) / 2
		const moveTo = time => point(Math.max(from, Math.min(to - 1, Math.floor(time))) + 0.5)
		if (key === "ArrowLeft") moveTo(time - stride * step)
		else if (key === "ArrowRight") moveTo(time + stride * step)
		else if (key === "Home") moveTo(from)
		else if (key === "End") moveTo(to)
		else if (key === "Enter" || key === "+") this.#zoom(zoomedIn(view.range, time))
		else if (key === "-") this.#zoom(zoomedOut(view.range, view.now))
		else if (key === "Escape") this.#cancel()
		else return false
		return true
	}
}

// The controls of the time range, and the statement of its resolution and zone.

import {box, fill, h} from "../lib/dom.js"
import {duration} from "../lib/format.js"
import {PRESETS, shifted, showing, zoomedOut} from "../lib/range.js"
import {change, changed} from "../lib/route.js"
import {LOCAL_ZONE} from "../lib/time.js"
import {Choice, approximate, link, muted} from "./parts.js"

const FEW_POINTS = 60 // with finer data the server would have given more
const TIERS = {1: "samples", 30: "30 s rollups", 3600: "hourly rollups"}

export class Toolbar {
	#view = null
	#presets = h("div", {class: "segments", role: "group", "aria-label": "Range"})
	#moves = h("div", {class: "segments", role: "group", "aria-label": "Move"})
	#dates = h("summary", {id: "range", title: "Choose dates"})
	#live = h("span")
	#resolution = h("span", {id: "resolution"})
	#zone = new Choice("Time zone", "tz")
	periods = h("p", {id: "periods", class: "card", hidden: true})
	element = box(
		"toolbar",
		[this.#presets, this.#moves, this.#picker(), this.#live],
		box("statement", this.#resolution, this.#zone.element)
	)

	reset() {
		fill(this.#resolution)
		this.periods.hidden = true
	}

	show(view) {
		this.#view = view
		const {range, zone, now, everything} = view
		const to = (params, text, more) => h("a", {href: changed(params), ...more}, text)
		const preset = (text, params) => {
			const chosen = ["from", "to"].every(end => (range.params[end] ?? "") == (params[end] ?? ""))
			return to(params, text, {"aria-current": chosen && "true"})
		}
		const move = (params, text, name) => to(params, text, {"aria-label": name, title: name})
		fill(
			this.#presets,
			PRESETS.map(name => preset(name, {from: `-${name}`, to: null})),
			preset("All", everything)
		)
		fill(
			this.#moves,
			move(shifted(range, -1, now), "‹", "Earlier"),
			move(zoomedOut(range, now), "−", "Zoom out"),
			move(shifted(range, 1, now), "›", "Later")
		)
		fill(this.#dates, zone.span(range.from, range.to))
		const pause = {class: "live on", title: "Pause"}
		fill(
			this.#live,
			range.live
				? to({from: range.from, to: range.to}, "Live", pause)
				: to({from: "-5m", to: null}, "Go live", {class: "live"})
		)
		const zones = [...new Set([LOCAL_ZONE, "UTC", zone.name])]
		this.#zone.show(
			zones.map(name => [name, name]),
			zone.name
		)
	}

	showResolution({step, resolution, times, series = []}) {
		fill(
			this.#resolution,
			muted("Resolution "),
			h("b", {title: resolution && `Read from ${TIERS[resolution]}`}, duration(step)),
			step > 1 && times?.length < FEW_POINTS && muted(", the finest stored"),
			series.some(one => one.approximate) && [" ", approximate()]
		)
	}

	/** Points to the data that the range leaves out, or that is a speck in it. */
	showPeriods({range, zone}, periods) {
		const within = ({from, to, live}) => from < range.to && (live || to > range.from)
		const seen = periods.some(within)
		this.periods.hidden = periods.length < (seen ? 2 : 1)
		const name = ({from, to, live}) => (live ? `${zone.moment(from, false)} – now` : zone.span(from, to))
		fill(
			this.periods,
			seen ? muted("Periods with data") : h("b", {}, "No data in this range. There is data for"),
			periods.toReversed().map(period => link(changed(showing(period)), name(period)))
		)
	}

	#picker() {
		const field = () => h("input", {type: "datetime-local", step: 1, required: true})
		const [from, to] = [field(), field()]
		const read = input => this.#view.zone.fromWall(input.valueAsNumber / 1000)
		const oninput = () => to.setCustomValidity(read(from) < read(to) ? "" : "Choose a later time.")
		const onsubmit = event => {
			event.preventDefault()
			close()
			change({from: read(from), to: read(to)})
		}
		const prepare = () => {
			from.value = this.#view.zone.iso(this.#view.range.from)
			to.value = this.#view.zone.iso(this.#view.range.to)
			oninput()
		}
		const close = () => {
			picker.open = false
			this.#dates.focus()
		}
		const form = h(
			"form",
			{class: "card", oninput, onsubmit},
			[h("label", {}, "From", from), h("label", {}, "To", to)],
			h("button", {}, "Show")
		)
		const onkeydown = event => {
			if (event.key === "Escape") close()
		}
		const picker = h("details", {class: "picker", onkeydown}, this.#dates, form)
		this.#dates.addEventListener("click", prepare)
		return picker
	}
}

// Every GPU as a cell, by rack and host. Cells are links, so they work as links do anywhere.

import {box, fill, h} from "../lib/dom.js"
import {gpuLink, gpuName, hostLink} from "../lib/entities.js"
import {quantity} from "../lib/format.js"
import {heatScale} from "./parts.js"
import {heatTop} from "./plots.js"
import {heatLevel} from "./theme.js"

// Up to these counts cells have room for their value, then hosts for their name, then racks.
const SIZES = Object.entries({few: 64, some: 1024, many: 8192, most: Infinity})
const sizeOf = gpus => SIZES.find(([, most]) => gpus <= most)[0]
const isSmall = gpus => gpus <= SIZES[1][1]

/** A large fleet's cells link by place, which halves the answer. */
export function heatMapLabels({status}) {
	return ["cluster", "rack", "host", "gpu", ...(isSmall(status.entities.gpu) ? ["uuid"] : [])]
}

export class HeatMap {
	#racks = h("div", {onkeydown: event => this.#press(event)})
	#legend = box("legend")
	#reading = h("b")
	#layout = null
	#cells = []
	#describe = null
	element = box("card heatmap", this.#racks, this.#legend)

	constructor() {
		for (const name of ["pointerover", "focusin"]) {
			this.#racks.addEventListener(name, ({target}) => {
				this.#reading.textContent = target.matches(".cell") ? this.#describe(target) : ""
				this.#legend.append(this.#reading)
			})
		}
	}

	/** `gpus` are series of totals, grouped by `heatMapLabels`. */
	show(view, gpus, {unit}, note) {
		const values = gpus.map(gpu => gpu.mean[0])
		const top = heatTop(values, unit)
		const layout = gpus.map(gpu => Object.values(gpu.labels)).join("\n")
		if (layout !== this.#layout) this.#build(gpus)
		this.#layout = layout
		this.#describe = cell => {
			const [{labels}, value] = [gpus[cell.place], values[cell.place]]
			const reading = value == null ? "no data" : quantity(value, unit)
			cell.href = gpuLink(view, labels)
			return (cell.title = cell.ariaLabel = `${labels.host} ${gpuName(labels)}: ${reading}`)
		}
		const [small, few] = [isSmall(gpus.length), sizeOf(gpus.length) === "few"]
		this.#cells.forEach((cell, i) => {
			const value = values[i]
			const shade = `cell ${value == null ? "missing" : `heat${heatLevel(value / top)}`}`
			if (cell.className !== shade) cell.className = shade
			// Thousands of addresses would be slow to make: those wait for the pointer or the focus.
			if (small || cell.title) this.#describe(cell)
			if (!few) return
			cell.textContent = value == null ? "" : Math.round(unit === "MiB" ? value / 1024 : value)
		})
		for (const name of this.#racks.querySelectorAll(".name")) name.href = hostLink(view, name.title)
		this.#reading.remove()
		fill(this.#legend, heatScale(top, unit), note)
	}

	#build(gpus) {
		// One stop for Tab; the arrow keys do the rest.
		this.#cells = gpus.map((_, place) => Object.assign(document.createElement("a"), {place, tabIndex: place ? -1 : 0}))
		const grouped = (cells, key) => [...Map.groupBy(cells, cell => key(gpus[cell.place].labels))]
		const host = ([title, cells]) => {
			const name = isSmall(gpus.length) && h("a", {class: "name", title, tabindex: -1}, title)
			return box("host", name, box("cells", cells))
		}
		const rack = ([title, cells]) => {
			const hosts = grouped(cells, labels => labels.host).map(host)
			return box("rack", title && h("h3", {title}, title), hosts)
		}
		const site = ([title, cells]) => [h("h2", {}, title), ...grouped(cells, l => l.rack).map(rack)]
		const both = labels => [labels.cluster, labels.rack].filter(Boolean).join(" · ")
		this.#racks.className = `racks ${sizeOf(gpus.length)}`
		this.#racks.replaceChildren(
			...(isSmall(gpus.length)
				? grouped(this.#cells, both).map(rack)
				: grouped(this.#cells, labels => labels.cluster).flatMap(site))
		)
	}

	#press(event) {
		const [across, down] =
			{ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}[event.key] ?? []
		if (across === undefined || event.altKey || event.metaKey) return
		event.preventDefault()
		const hosts = [...this.#racks.querySelectorAll(".host")]
		const host = event.target.closest(".host")
		const place = [...host.querySelectorAll("a")].indexOf(event.target)
		const links = (hosts[hosts.indexOf(host) + down] ?? host).querySelectorAll("a")
		links[Math.max(0, Math.min(links.length - 1, place + across))].focus()
	}
}

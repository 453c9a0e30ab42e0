// GPUs that a site might buy, as the plan compares them. Those typed in are kept in the URL.

import {box, div, fill, h} from "../lib/dom.js"
import {count, number} from "../lib/format.js"
import {change, current, listed, without} from "../lib/route.js"
import {chip, field} from "./parts.js"
import {Table, numberColumn, percentColumn, textColumn} from "./table.js"

export const pair = ends => ends && [...new Set(ends.map(number))].join(" to ")

export const rangeColumn = (title, ends) => ({
	...numberColumn(title, row => ends(row)?.[1]),
	show: row => pair(ends(row)),
	csv: row => ends(row)?.join(" to ")
})

const COLUMNS = [
	textColumn("Name", "name"),
	textColumn("Sized for", row => (row.ahead ? `${count(row.ahead, "month")} ahead` : "the past load")),
	...["GPUs", "Nodes", "Cost", "kW"].map(title => rangeColumn(title, row => row[title.toLowerCase()])),
	rangeColumn("GPUs for the past", row => row.past_gpus),
	percentColumn("Too large for it", "too_large"),
	percentColumn("Memory unknown", "unknown")
]

export class Candidates {
	#typed = box("tools")
	#table = new Table("candidates", "The same work on other GPUs", {
		empty: "Add a GPU that you might buy, with the speed-up that you measured for this work.",
		tools: this.#typed
	})

	constructor() {
		const figure = (title, name, min, max, required) =>
			field(title, {name, type: "number", step: "any", min, max, required})
		const form = h(
			"form",
			{class: "card fields", onsubmit: event => this.#add(event)},
			field("Name", {name: "name", required: true, maxlength: 64, size: 12}),
			figure("Memory in GiB", "memory_gib", 1, 4096, true),
			figure("Speed-up", "speedup", 0.01, 100, true),
			figure("Price", "price", 0, 1e12),
			figure("Watts", "power_w", 10, 10_000),
			h("button", {}, "Compare")
		)
		this.element = div(this.#table, form)
	}

	show(view, {model, candidates}) {
		this.model = model
		const typed = listed(view.params.candidates)
		const remove = text => chip(JSON.parse(text).name, {candidates: without(typed, text)})
		fill(this.#typed, typed.map(remove))
		this.#table.show(view, COLUMNS, candidates)
	}

	/** A speed-up is over the model that is shown, and says nothing of the others. */
	#add(event) {
		event.preventDefault()
		const {name, ...figures} = Object.fromEntries(new FormData(event.target))
		const numbers = Object.entries(figures).flatMap(([key, text]) => (text ? [[key, Number(text)]] : []))
		const added = {name: String(name).trim(), baseline: this.model, ...Object.fromEntries(numbers)}
		const differs = one => one.name !== added.name || one.baseline !== added.baseline
		const others = listed(current().params.candidates).filter(text => differs(JSON.parse(text)))
		change({candidates: [...others, JSON.stringify(added)].join("\n")})
		event.target.reset()
	}
}

// The maintenance windows, and the form that sets one.

import {div, h} from "../lib/dom.js"
import {expandHosts} from "../lib/hostlist.js"
import {remember} from "../lib/route.js"
import {HOUR} from "../lib/time.js"
import {field} from "./parts.js"
import {Table, longColumn, textColumn, timeColumn} from "./table.js"

export class Maintenance {
	#form
	#table = new Table("windows", "Maintenance windows", {empty: "None is set."})

	constructor(changes) {
		this.changes = changes
		const form = h(
			"form",
			{class: "card fields", onsubmit: event => this.#submit(event)},
			field("Hosts", {name: "hosts", required: true, placeholder: "node[01-04], rack=r07 or *", size: 26}),
			field("From", {name: "start", type: "datetime-local", title: "Leave it empty to begin now"}),
			field("Hours", {name: "hours", type: "number", min: 0.1, step: "any", value: 4, required: true}),
			field("Reason", {name: "reason", required: true}),
			h("button", {}, "Mute")
		)
		this.#form = form
		this.element = div(this.#table, form)
	}

	show(view, windows) {
		this.view = view
		const end = ({window}) =>
			this.changes.send(
				() => ["DELETE", "maintenance", {id: window}],
				() => `Window ${window} has ended.`
			)
		const button = row => h("button", {type: "button", onclick: () => end(row)}, "End now")
		const columns = [
			longColumn("Covers", "covers"),
			timeColumn(view, "From", "from"),
			timeColumn(view, "To", "to"),
			longColumn("Reason", "reason"),
			textColumn("Set by", "who"),
			textColumn("Window", "window", button)
		]
		this.#table.show(view, columns, windows)
		if (!view.params.mute) return
		const {hosts, reason} = this.#form.elements
		hosts.value = view.params.mute
		remember({mute: null})
		requestAnimationFrame(() => reason.focus())
	}

	async #submit(event) {
		event.preventDefault()
		const {zone, now} = this.view
		const {hosts, start, hours, reason} = Object.fromEntries(new FormData(event.target))
		const from = start ? zone.fromWall(Date.parse(`${start}Z`) / 1000) : now
		const times = {from, to: Math.round(from + Number(hours) * HOUR)}
		const done = await this.changes.send(
			() => ["POST", "maintenance", {}, {...covered(String(hosts).trim()), ...times, reason}],
			answer => `Window ${answer.window} mutes ${answer.covers}.`
		)
		if (done) event.target.reset()
	}
}

function covered(text) {
	const [, name, value] = text.match(/^([^=]*?)\s*=\s*(.*)$/) ?? []
	if (name) return {where: {[name]: value}}
	return text === "*" ? {site: true} : {hosts: expandHosts(text)}
}

// What the pages of alerts share.

import {send} from "../lib/api.js"
import {box, fill, h} from "../lib/dom.js"
import {Problem} from "../lib/route.js"
import {incidentLink, stateBadge, stateOf} from "./incidents.js"
import {badge} from "./parts.js"
import {linkColumn, longColumn, textColumn, timeColumn} from "./table.js"

export const stateColumn = textColumn("State", stateOf, row => stateBadge(stateOf(row), row.muted))

/** Sends changes, and tells how the last one went. */
export class Changes {
	element = h("p", {class: "card above", role: "status", hidden: true})

	/** `ask` gives the arguments of the API's `send`; `told` words the answer. */
	async send(ask, told) {
		let done = false
		try {
			fill(this.element, told(await send(...ask())))
			done = true
		} catch (error) {
			if (!(error instanceof Problem)) throw error
			fill(this.element, badge("Not done", "fault"), " ", error.message)
		}
		this.element.hidden = false
		this.element.scrollIntoView({block: "center"})
		dispatchEvent(new Event("reload"))
		return done
	}
}

const quoted = word => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word))

export function actionColumns(view, changes) {
	const command = row => row.command.map(quoted).join(" ")
	const decide = (row, approve) => {
		const what = row.dry_run ? "Note this as a dry run?" : "Run this on the server?"
		if (approve && !confirm(`${what}\n\n${command(row)}`)) return
		changes.send(
			() => ["POST", "actions", {}, {id: row.action, approve}],
			() => `Action ${row.action} is ${approve ? "approved" : "rejected"}.`
		)
	}
	const button = (row, text, approve) => h("button", {type: "button", onclick: () => decide(row, approve)}, text)
	const buttons = row =>
		box(
			"tools",
			["asking", "failed"].includes(row.state) && button(row, "Approve", true),
			["asking", "failed", "held", "ready"].includes(row.state) && button(row, "Reject", false)
		)
	const state = row => [stateBadge(row.state), row.dry_run && row.state !== "dry run" && stateBadge("dry run")]
	return [
		textColumn("Action", "action"),
		linkColumn("Incident", "incident", row => incidentLink(view, row)),
		textColumn("Host", "host"),
		textColumn("State", "state", state),
		longColumn("Command", command),
		longColumn("Evidence", "evidence"),
		longColumn("Note", "note"),
		textColumn("Decision", "approver", buttons)
	]
}

export const auditColumns = view => [
	timeColumn(view, "Time", "time"),
	textColumn("Who", "who"),
	textColumn("What", "what"),
	textColumn("Host", "host"),
	linkColumn("Incident", "incident", row => incidentLink(view, row)),
	textColumn("Action", "action"),
	longColumn("Detail", "detail")
]

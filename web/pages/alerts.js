import {box, div, fill} from "../lib/dom.js"
import {count, duration} from "../lib/format.js"
import {LAYERS} from "../lib/layers.js"
import {Changes, actionColumns, auditColumns, stateColumn} from "../ui/alerting.js"
import {incidentLink, stateBadge, stateOf} from "../ui/incidents.js"
import {Maintenance} from "../ui/maintenance.js"
import {Choice, badge, heading, link, tile} from "../ui/parts.js"
import {Table, durationColumn, longColumn, numberColumn, textColumn, timeColumn} from "../ui/table.js"

const PERIODS = Object.entries({"-1d": "Last day", "-7d": "Last 7 days", "-30d": "Last 30 days", "-400d": "All"})
const MOST = 500

export function alertsPage() {
	const [head, tiles, changes] = [box("heading"), box("tiles"), new Changes()]
	const period = new Choice("Resolved", "since")
	const incidents = new Table("incidents", "Incidents", {empty: "No incident is open or recent.", tools: period})
	const actions = new Table("actions", "Actions of the closed loop")
	const maintenance = new Maintenance(changes)
	const destinations = new Table("destinations", "Delivery", {
		empty: "Nobody is told: start the server with --alertmanager or --webhook."
	})
	const audit = new Table("audit", "Audit log", {empty: "Nothing has been decided yet."})
	const rules = new Table("rules", "Rules", {empty: "No rule has been checked yet.", rows: 6})

	/** @param {View} view */
	async function load(view) {
		const from = view.params.since ?? "-7d"
		const [status, found, acted, {windows}, log] = await Promise.all([
			view.get("alerting"),
			view.get("incidents", {from, limit: MOST}),
			view.get("actions", {from}),
			view.get("maintenance"),
			view.get("audit", {limit: MOST})
		])
		const checked = status.time && `${duration(Math.max(0, view.now - status.time))} ago`
		const stalled = !status.running && badge("The rules are not being checked", "fault")
		fill(head, heading("Alerts", checked && `${count(status.rules.length, "rule")}, last checked ${checked}`), stalled)
		const inState = state => found.incidents.filter(one => stateOf(one) === state).length
		const atLeast = n => `${n}${found.truncated && !inState("resolved") ? "+" : ""}`
		fill(
			tiles,
			tile("Critical", atLeast(inState("critical")), "open incidents that page"),
			tile("Warnings", atLeast(inState("warning")), "open incidents that do not"),
			tile("Muted", atLeast(inState("muted")), "drained, or in maintenance"),
			tile("To approve", acted.actions.filter(one => one.state === "asking").length, `closed loop: ${status.loop}`)
		)
		period.show(PERIODS, from)
		incidents.show(view, incidentColumns(view), found.incidents, found.truncated && `The first ${MOST}`)
		actions.show(view, actionColumns(view, changes), acted.actions)
		actions.element.hidden = !acted.actions.length
		maintenance.show(view, windows)
		const delivery = [
			textColumn("Kind", "kind"),
			textColumn("Address", "address"),
			timeColumn(view, "Last delivery", "delivered"),
			textColumn("Problem", "problem", row => row.problem && badge(row.problem, "fault"))
		]
		destinations.show(view, delivery, status.destinations)
		audit.show(view, auditColumns(view), log.entries, log.truncated && `The latest ${MOST}`)
		const busiest = status.rules.toSorted((a, b) => Number(!a.problem) - Number(!b.problem) || b.firing - a.firing)
		rules.show(view, RULE_COLUMNS, busiest)
	}

	const element = div(head, changes, tiles, incidents, actions, maintenance, destinations, audit, rules)
	return {title: "Alerts", element, refresh: 5, load}
}

function incidentColumns(view) {
	const cause = ({verdict}) => verdict && [LAYERS[verdict.layer], verdict.component].filter(Boolean).join(": ")
	return [
		textColumn("Incident", "incident", row => link(incidentLink(view, row), `${row.incident}. ${row.title}`)),
		{...textColumn("Title", "title"), csvOnly: true},
		stateColumn,
		textColumn("Where", "place"),
		textColumn("Cause", cause),
		numberColumn("Alerts", "alerts"),
		timeColumn(view, "Opened", "opened"),
		durationColumn("Lasted", row => Math.max(0, (row.resolved ?? view.now) - row.opened))
	]
}

const RULE_COLUMNS = [
	textColumn("Rule", "rule"),
	textColumn("Title", "title"),
	textColumn("Severity", "severity", row => stateBadge(row.severity)),
	numberColumn("Firing", "firing"),
	longColumn("Problem", "problem")
]

import {box, div, fill, h} from "../lib/dom.js"
import {gpuLink, hostLink} from "../lib/entities.js"
import {duration, number} from "../lib/format.js"
import {OWN_DATES, jobLink} from "../lib/jobs.js"
import {LAYERS, severityOf} from "../lib/layers.js"
import {around} from "../lib/range.js"
import {Problem} from "../lib/route.js"
import {MINUTE} from "../lib/time.js"
import {Changes, actionColumns, auditColumns, stateColumn} from "../ui/alerting.js"
import {stateBadge, stateOf} from "../ui/incidents.js"
import {findingCard, heading, link, section} from "../ui/parts.js"
import {Table, linkColumn, longColumn, textColumn, timeColumn} from "../ui/table.js"

export function incidentPage({id}) {
	if (!id) throw new Problem("The address names no incident.")
	const [head, verdict, changes] = [box("heading"), div(), new Changes()]
	const alerts = new Table("alerts", "Alerts")
	const jobs = new Table("jobs", "Jobs that it touched")
	const events = new Table("events", "Events")
	const actions = new Table("actions", "Actions of the closed loop")
	const audit = new Table("audit", "Audit log")
	const resolve = h("button", {type: "button", onclick: askToResolve}, "Resolve…")

	function askToResolve() {
		const reason = prompt("Has it been repaired? A fault that is still there opens a new incident.\n\nWhat was done:")
		if (reason === null) return
		changes.send(
			() => ["POST", "resolve", {}, {id, reason: reason.trim() || undefined}],
			() => `Incident ${id} ends at the next check of the rules.`
		)
	}

	/** @param {View} view */
	async function load(view) {
		const incident = await view.get("incident", {id})
		const {opened, resolved, members} = incident
		const lasted = duration(Math.max(0, (resolved ?? view.now) - opened))
		const when = `Incident ${id}, opened ${view.zone.moment(opened)}; ${resolved ? "it lasted" : "open for"} ${lasted}`
		const trail = [[view.link("alerts", OWN_DATES), "Alerts"]]
		const subtitle = [when, incident.muted].filter(Boolean).join("; ")
		fill(head, heading(`${incident.title}: ${incident.place}`, subtitle, trail), stateBadge(stateOf(incident)))
		const {host, muted} = incident
		const mute = host && !muted && !resolved && link(view.link("alerts", {mute: host, ...OWN_DATES}), `Mute ${host}…`)
		fill(verdict, section("Verdict", !resolved && [mute, resolve], verdictOf(view, incident)))

		const cut = incident.alerts > members.length && `The first ${number(members.length)}`
		alerts.show(view, alertColumns(view), members, cut)
		const told = members.flatMap(alert => alert.events.map(event => ({...alert, ...event})))
		const eventColumns = [
			timeColumn(view, "Time", "time", row => placeLink(view, row, around(row.time, 4 * MINUTE))),
			textColumn("Where", "place"),
			longColumn("Event", "what")
		]
		const jobColumns = [
			linkColumn("Job", "job", job => jobLink(view, job)),
			textColumn("User", "user"),
			longColumn("Why it is slow", job => job.verdict?.summary)
		]
		/** @type {[Table, object[], object[]][]} */
		const lists = [
			[events, eventColumns, told.toSorted((a, b) => b.time - a.time)],
			[jobs, jobColumns, incident.jobs],
			[actions, actionColumns(view, changes), incident.actions],
			[audit, auditColumns(view), incident.audit]
		]
		for (const [table, columns, rows] of lists) {
			table.show(view, columns, rows)
			table.element.hidden = !rows.length
		}
	}

	const element = div(head, changes, verdict, actions, alerts, jobs, events, audit)
	return {title: `Incident ${id}`, element, refresh: 5, load}
}

function verdictOf(view, {verdict, jobs, summary, members}) {
	if (!verdict) return h("p", {class: "card"}, `No cause is known: ${summary}.`)
	const {layer, component, advice} = verdict
	const job = jobs.find(job => job.job === verdict.job)
	// A queue's place is its port's and a class, and a place may end in "and 3 more".
	const alert = members.find(
		({place}) => `${place} `.startsWith(`${component} `) || component?.startsWith(`${place} and`)
	)
	const title = alert ? link(placeLink(view, alert, rangeOf(alert)), component) : component
	const whose = job && [link(jobLink(view, job), `Job ${job.job}`), ": "]
	return findingCard(severityOf(layer), LAYERS[layer], title, advice, h("p", {}, whose, verdict.summary))
}

/** From before an alert began, to see the change. */
const rangeOf = ({since, until}) => ({from: since - 15 * MINUTE, to: until && until + MINUTE})

function placeLink(view, {kind, labels, host, jobs, metric}, times) {
	const range = {...times, alerted: metric}
	if (kind === "job") return jobLink(view, jobs[0])
	if (kind === "gpu") return gpuLink(view, labels, range)
	if (kind === "mig") return view.link("mig", {uuid: labels.uuid, ...range})
	if (labels.nic) return view.link("nic", {nic: `${host}/${labels.nic}`, ...range})
	if (labels.port) return view.link("port", {port: labels.port, ...range})
	return host ? hostLink(view, host, range) : view.link("", range)
}

function alertColumns(view) {
	return [
		textColumn("Alert", "title"),
		stateColumn,
		linkColumn("Where", "place", alert => placeLink(view, alert, rangeOf(alert))),
		longColumn("Found", "summary"),
		timeColumn(view, "Since", "since"),
		longColumn("Ended", row => row.until && `${view.zone.brief(row.until, view.now)}: ${row.ended}`)
	]
}

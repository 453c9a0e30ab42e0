// What needs attention now, whatever range is shown.

import {h} from "../lib/dom.js"
import {senderLink, troubleOf} from "../lib/entities.js"
import {FAULT_NAMES, eventTitle} from "../lib/events.js"
import {count, duration} from "../lib/format.js"
import {OWN_DATES, WASTE, jobLink} from "../lib/jobs.js"
import {secondsLink} from "./eventlist.js"
import {MOST, incidentLine, openIncidents} from "./incidents.js"
import {findingBadge} from "./joblist.js"
import {badge, link, muted} from "./parts.js"

const LINES = 6

/** @param {View} view */
export async function attention(view) {
	const wasteful = {state: "RUNNING", finding: "waste"}
	const [{senders}, {events}, {jobs}, incidents] = await Promise.all([
		view.get("senders"),
		view.get("events", {from: "-24h", name: FAULT_NAMES, limit: MOST}),
		view.get("jobs", {where: wasteful, sort: "-gpu_hours", limit: MOST}),
		openIncidents(view)
	])
	const open = incidents?.filter(incident => !incident.muted) ?? []
	const troubled = senders.filter(agent => troubleOf(agent, view.now))
	const lines = LINES / [open, troubled, events, jobs].filter(rows => rows.length).length
	const group = (rows, noun, words, href, line) => {
		const title = [rows.length === MOST && "At least ", count(rows.length, noun), " ", words]
		const head = h("h3", {}, rows.length ? link(href, title) : muted(`✓ No ${noun}s ${words}`))
		return [head, rows.slice(0, lines).map(row => h("p", {}, line(row)))]
	}
	const running = view.link("jobs", {state: "RUNNING", finding: "waste", ...OWN_DATES})
	return [
		incidents && group(open, "incident", "open", view.link("alerts", OWN_DATES), one => incidentLine(view, one)),
		senders[0] &&
			group(troubled, "agent", "in trouble", view.link("agents"), agent => [
				link(senderLink(view, agent, OWN_DATES), agent.host),
				badge(troubleOf(agent, view.now), "fault")
			]),
		group(events, "fault", "in the last 24 h", view.link("", {from: "-24h", to: null}), event => [
			link(secondsLink(view, event), event.host ?? "server"),
			muted(`${duration(view.now - event.time)} ago`),
			badge(eventTitle(event), "fault")
		]),
		view.status.jobs &&
			group(jobs, "running job", "wasting GPUs", running, job => [
				link(jobLink(view, job), job.job),
				muted(job.user),
				findingBadge(job.findings.find(kind => WASTE.includes(kind)))
			])
	]
}

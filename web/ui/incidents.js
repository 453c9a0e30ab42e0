// How incidents are named and linked to, also from the pages of what they are about.

import {box, fill, h} from "../lib/dom.js"
import {OWN_DATES} from "../lib/jobs.js"
import {badge, link, muted} from "./parts.js"

export const MOST = 200
const SHADES = {critical: "fault", warning: "caution", failed: "fault", refused: "fault"}
Object.assign(SHADES, {asking: "caution", held: "caution", running: "active", ready: "active"})

export const stateBadge = (state, title) => badge(state, SHADES[state] ?? "", title)

export const stateOf = ({resolved = null, until = null, muted, severity}) =>
	resolved || until ? "resolved" : muted ? "muted" : severity

export const incidentLink = (view, {incident}) => view.link("incident", {id: incident, ...OWN_DATES})

/** Null for a user who may not see them. */
export const openIncidents = async view =>
	view.status.private ? null : (await view.get("incidents", {limit: MOST})).incidents

export const incidentLine = (view, one) => [
	link(incidentLink(view, one), one.title),
	stateBadge(stateOf(one)),
	muted(one.place)
]

export class IncidentNote {
	element = h("div", {class: "card above stack", role: "region", "aria-label": "Open incidents", hidden: true})

	async load(view, concerns) {
		const found = (await openIncidents(view))?.filter(concerns) ?? []
		const line = one => box("legend open", h("b", {}, "Open incident"), incidentLine(view, one))
		fill(this.element, found.slice(0, 3).map(line))
		this.element.hidden = !found.length
	}
}

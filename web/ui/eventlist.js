// Events as a table, each a link to the seconds around it.

import {gpuLink, hostLink} from "../lib/entities.js"
import {eventDetail, eventTitle, isFault} from "../lib/events.js"
import {number} from "../lib/format.js"
import {around} from "../lib/range.js"
import {MINUTE} from "../lib/time.js"
import {badge} from "./parts.js"
import {linkColumn, timeColumn} from "./table.js"

/** @param {View} view */
export function eventsIn(view, params = {}) {
	return view.get("events", {from: view.range.from, to: view.range.to, ...params})
}

function placeOf(view, {kind, entity, host}, range) {
	if (kind === "mig") return view.link("mig", {uuid: entity, ...range})
	if (kind === "port" || kind === "nic") return view.link(kind, {[kind]: entity, ...range})
	if (kind !== "gpu") return host ? hostLink(view, host, range) : view.link("", range)
	return gpuLink(view, typeof entity === "number" ? {host, gpu: entity} : {uuid: entity}, range)
}

export const secondsLink = (view, event) => placeOf(view, event, around(event.time, 4 * MINUTE))

export function eventColumns(view) {
	const seconds = event => secondsLink(view, event)
	const gpu = ({kind, entity}) => (kind === "gpu" || kind === "mig" ? String(entity) : null)
	const title = event => badge(eventTitle(event), isFault(event) ? "fault" : "")
	return [
		timeColumn(view, "Time", "time", seconds),
		{title: "Event", value: eventTitle, show: title},
		{title: "Detail", value: eventDetail},
		linkColumn("Host", "host", event => placeOf(view, event.kind === "port" ? event : {host: event.host}, {})),
		linkColumn("GPU", gpu, event => placeOf(view, event, {}))
	]
}

export function showEvents(table, view, {events, truncated}) {
	table.show(view, eventColumns(view), events, truncated && `The latest ${number(events.length)}`)
}

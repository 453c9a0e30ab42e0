// A range is `from` and `to` in the URL. One that has no `to` ends now, and is live.

import {Problem} from "./route.js"
import {DAY, HOUR, MINUTE} from "./time.js"

const UNITS = {s: 1, m: MINUTE, h: HOUR, d: DAY}
const SHORTEST_S = 10
const LAST_SECOND = 2 ** 32 - 1
// Each rung is one click on a chart: three of them lead from 90 days to single seconds.
const RUNGS = [2 * MINUTE, HOUR, 2 * DAY, 90 * DAY]

export const PRESETS = ["5m", "1h", "24h", "7d", "30d", "90d"]

const lengthOf = text => parseInt(text) * UNITS[text.at(-1)]

function parseTime(text, zone, now) {
	let time = NaN
	if (text === "now") time = now
	else if (/^\d+$/.test(text)) time = Number(text)
	else if (/^-\d+[smhd]$/.test(text)) time = now + lengthOf(text)
	else if (/^\d{4}-\d\d-\d\d(T[\d:]+)?$/.test(text)) {
		time = zone.fromWall(Date.parse(text.includes("T") ? `${text}Z` : text) / 1000)
	} else if (/^\d{4}-.*T/.test(text)) time = Math.floor(Date.parse(text) / 1000)
	if (time >= 0 && time <= LAST_SECOND) return time
	throw new Problem(`'${text}' is not a time: write epoch seconds, ISO 8601 or the like of -7d.`)
}

export function parseRange(params, zone, now) {
	const live = !params.to || params.to === "now"
	const to = live ? now : parseTime(String(params.to), zone, now)
	const from = params.from ? parseTime(String(params.from), zone, now) : to - DAY
	if (from >= to) throw new Problem("The range must start before it ends.")
	return {from, to, live, params: {from: params.from, to: params.to}}
}

/** The parameters that show a period of data, or its last 90 days. */
export function showing({from, to, live}) {
	if (!live) return {from: Math.max(from, to - 90 * DAY), to}
	const length = Math.max(5 * MINUTE, Math.min(to - from, 90 * DAY))
	const unit = ["d", "h", "m"].find(unit => length >= 3 * UNITS[unit])
	return {from: `-${Math.ceil(length / UNITS[unit])}${unit}`, to: null}
}

/** The parameters for a length of time about a moment, moved back if it would pass `latest`. */
export function around(time, length, latest = Infinity) {
	length = Math.max(SHORTEST_S, Math.round(length))
	const from = Math.max(0, Math.min(Math.round(time - length / 2), latest - length))
	return {from, to: from + length}
}

export function between(from, to) {
	return around((from + to) / 2, to - from)
}

export function zoomedIn({from, to}, time) {
	return around(time, RUNGS.findLast(rung => rung <= (to - from) / 2) ?? (to - from) / 4, to)
}

export function zoomedOut({from, to}, now) {
	return around((from + to) / 2, Math.min(4 * (to - from), now), now)
}

export function shifted({from, to}, direction, now) {
	return around((from + to) / 2 + (direction * (to - from)) / 2, to - from, now)
}

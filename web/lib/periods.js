// Finds when there is data, so that an old log and today's agents can each be opened on their dates.

import {get} from "./api.js"
import {OVERVIEW} from "./metrics.js"
import {DAY, HOUR} from "./time.js"

const POINTS = 200
const SHARP_POINTS = 40 // a period of fewer is looked at again, more closely
const CLOSER_LOOKS = 2
const MOST = 8
const FRESH_S = 300
const LIVE_WITHIN_S = 120

const cache = new Map()

/** The latest periods, oldest first, as `from`, `to` and `live`. */
export async function findPeriods(subject, status, signal) {
	const key = JSON.stringify([subject, status.from, status.entities])
	const known = cache.get(key)
	if (known && status.time - known.time < FRESH_S) return known.periods
	const periods = (await scan(subject, signal, CLOSER_LOOKS)).slice(-MOST).map(period => {
		const from = Math.max(period.from, status.from)
		const to = Math.max(from + 1, Math.min(period.to, status.to))
		return {from, to, live: status.time - to < LIVE_WITHIN_S}
	})
	if (periods.length) cache.set(key, {time: status.time, periods})
	return periods
}

async function scan(params, signal, looks) {
	const answer = await get("query", {...params, metric: OVERVIEW, points: POINTS}, signal)
	const sharpened = joined(runs(answer))
		.slice(-MOST)
		.map(({from, to}) =>
			looks && answer.step > 1 && to - from < SHARP_POINTS * answer.step
				? scan({...params, from, to}, signal, looks - 1)
				: [{from, to}]
		)
	return (await Promise.all(sharpened)).flat()
}

function runs({times, to, series}) {
	const found = []
	times.forEach((time, i) => {
		if (!series.some(one => one.seconds[i])) return
		if (found.at(-1)?.to !== time) found.push({from: time})
		found.at(-1).to = times[i + 1] ?? to
	})
	return found
}

/** A gap that is short beside its neighbours is an outage, and does not end a period. */
function joined(runs) {
	const periods = []
	for (const run of runs) {
		const last = periods.at(-1)
		const longer = last && Math.max(last.to - last.from, run.to - run.from)
		const outage = last && run.from - last.to <= Math.max(6 * HOUR, Math.min(7 * DAY, longer / 4))
		if (outage) last.to = run.to
		else periods.push(run)
	}
	return periods
}

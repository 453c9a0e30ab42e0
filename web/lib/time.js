// Times are epoch seconds. A Zone writes and reads them on one place's wall clock.

import {Problem} from "./route.js"

export const MINUTE = 60
export const HOUR = 3600
export const DAY = 86400

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ")
const TICK_STEPS = [
	...[1, 2, 5, 10, 15, 30].flatMap(n => [n, n * MINUTE]),
	...[1, 2, 3, 6, 12].map(n => n * HOUR),
	...[1, 2, 7, 14].map(n => n * DAY)
].sort((a, b) => a - b)

export const LOCAL_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC"

export class Zone {
	#offsets

	constructor(name) {
		this.name = name
		try {
			this.#offsets = new Intl.DateTimeFormat("en", {timeZone: name, timeZoneName: "longOffset"})
		} catch {
			throw new Problem(`There is no time zone '${name}'.`)
		}
	}

	/** Seconds east of UTC. */
	offset(time) {
		const found = this.#offsets.format(time * 1000).match(/GMT([+−-])(\d+):(\d+)/)
		return found ? (found[1] === "+" ? 1 : -1) * (Number(found[2]) * HOUR + Number(found[3]) * MINUTE) : 0
	}

	#wall(time) {
		return new Date((time + this.offset(time)) * 1000)
	}

	/** The time at which the wall clock shows `wall`, itself counted as if in UTC. */
	fromWall(wall) {
		return wall - this.offset(wall - this.offset(wall))
	}

	/** As 2025-03-01T14:00:00. */
	iso(time) {
		return this.#wall(time).toISOString().slice(0, 19)
	}

	day(time) {
		const wall = this.#wall(time)
		return `${wall.getUTCDate()} ${MONTHS[wall.getUTCMonth()]}`
	}

	date(time) {
		return `${this.day(time)} ${this.#wall(time).getUTCFullYear()}`
	}

	clock(time, seconds = true) {
		return this.iso(time).slice(11, seconds ? 19 : 16)
	}

	moment(time, seconds = true) {
		return `${this.date(time)}, ${this.clock(time, seconds)}`
	}

	/** To the minute, and without the year if it is that of `now`. */
	brief(time, now) {
		return this.moment(time, false).replace(` ${this.#wall(now).getUTCFullYear()},`, ",")
	}

	span(from, to) {
		const seconds = to - from < HOUR
		const sameDay = this.date(from) === this.date(to)
		const end = sameDay ? this.clock(to, seconds) : this.moment(to, seconds)
		return `${this.moment(from, seconds)} – ${end}`
	}

	/** At most about `most` round times in a range, each with its label. */
	ticks(from, to, most) {
		const step = TICK_STEPS.find(step => (to - from) / step <= most)
		if (!step) return this.#monthTicks(from, to, most)
		const ticks = []
		const monday = 4 * DAY
		const first = Math.ceil((from + this.offset(from) - monday) / step) * step + monday
		// Short steps count real seconds, so that the hour in which clocks go back has its ticks too.
		const timeOf = wall => (step > HOUR ? this.fromWall(wall) : wall - this.offset(from))
		for (let wall = first, time; (time = timeOf(wall)) <= to; wall += step) {
			const midnight = step >= DAY || this.clock(time) === "00:00:00"
			ticks.push([time, midnight ? this.day(time) : this.clock(time, step < MINUTE)])
		}
		return ticks
	}

	#monthTicks(from, to, most) {
		const least = (to - from) / (30 * DAY) / most
		const step = [1, 2, 3, 6].find(months => months >= least) ?? Math.ceil(least / 12) * 12
		const year = this.#wall(from).getUTCFullYear()
		const ticks = []
		for (let month = 0; ; month += step) {
			const time = this.fromWall(Date.UTC(year, month) / 1000)
			if (time > to) return ticks
			if (time >= from) ticks.push([time, this.date(time).replace(/^\d+ /, "")])
		}
	}
}

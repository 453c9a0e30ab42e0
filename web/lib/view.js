// What a page is given each time it loads: the URL's meaning, and the means to ask and to link.

import {get} from "./api.js"
import {findPeriods} from "./periods.js"
import {parseRange, showing} from "./range.js"
import {href} from "./route.js"
import {LOCAL_ZONE, Zone} from "./time.js"

const POINTS = 400
const LARGE_FLEET = 128 // its first chart does not wait for the search for periods

let metrics = null

/** The seconds between refreshes. What is wanted at once rests only as long as it took. */
export const restAfter = (took, least) => (least ? Math.max(least, 4 * took) : took)

export async function openView(route, visit) {
	const {signal} = visit
	const [status, table] = await Promise.all([get("status", {}, signal), metrics ?? get("metrics", {}, signal)])
	metrics = table
	return new View(route, status, table.metrics, visit)
}

export class View {
	range = null
	everything = null
	onResolution = null
	onAnswer = null

	constructor({page, params}, status, metrics, visit) {
		this.page = page
		this.params = params
		/** @type {Answers["status"]} */
		this.status = status
		this.now = status.time // the server's, since the browser's clock may be wrong
		/** @type {Map<string, Answers["metrics"]["metrics"][0]>} */
		this.metrics = new Map(metrics.map(metric => [metric.name, metric]))
		this.zone = new Zone(params.tz || LOCAL_ZONE)
		this.signal = visit.signal
		this.fail = visit.fail
		this.due = visit.due
		this.refreshing = visit.refreshing
	}

	/** Loads a part of the page. In a refresh each part keeps its own pace, and holds up no other. */
	async part(name, leastRest, work) {
		const clock = () => performance.now() / 1000
		const start = clock()
		if (start < this.due.get(name)) return
		this.due.set(name, Infinity)
		const done = work().then(() => this.due.set(name, clock() + restAfter(clock() - start, leastRest)))
		if (this.refreshing) done.catch(this.fail)
		else await done
	}

	/** Takes the URL's range, or else the page's own dates or those of its latest data. */
	async chooseRange({subject, dates}) {
		const {from, to} = this.status
		const all = (await dates?.(this)) ?? {from, to: Math.max(to, from + 1), live: to >= this.now}
		this.everything = {from: all.from, to: all.live ? null : all.to}
		let params = this.params
		if (!params.from && !params.to && dates) {
			const from = Math.max(all.from, all.to - (all.opening ?? Infinity))
			params = from > all.from ? showing({...all, from}) : this.everything
		} else if (!params.from && !params.to) {
			const costly = !subject.where && this.status.entities.gpu > LARGE_FLEET
			params = showing((!costly && (await this.periods(subject)).at(-1)) || all)
		}
		this.range = parseRange(params, this.zone, this.now)
	}

	periods(subject) {
		return findPeriods(subject, this.status, this.signal)
	}

	/**
	 * @template {keyof Answers} Name
	 * @param {Name} name
	 * @returns {Promise<Answers[Name]>}
	 */
	async get(name, params = {}) {
		const answer = await get(name, params, this.signal)
		if (name === "query") this.onAnswer?.(answer)
		return answer
	}

	/** Buckets over the view's range, for charts, and the figures of the whole range for their legends. */
	series(params) {
		const {from, to} = this.range
		return this.get("query", {from, to, points: POINTS, overall: true, tz: this.zone.name, ...params})
	}

	/** As `series`, for the page's main charts: the toolbar states this answer's resolution. */
	async mainSeries(params) {
		const answer = await this.series(params)
		this.onResolution(answer)
		return answer
	}

	/** One bucket for a range, for tables. */
	totals({from, to}, params) {
		return this.get("query", {from, to, step: "total", ...params})
	}

	/** The address of a page, with this view's range and zone unless `params` has others. */
	link(page, params = {}) {
		const {from, to} = this.range?.params ?? this.params
		return href(page, {...params, from, to, tz: this.params.tz, ...params})
	}
}

// Charts of the custom metrics that a GPU or a host has. It may have a thousand, so they come in pages.

import {searchText} from "../lib/route.js"
import {Panels, metricPanel} from "./panels.js"
import {Choice, section} from "./parts.js"

const MOST_CHARTS = 24
const MOST_CHARACTERS = 5000 // servers and proxies refuse a URL of 8 KB
const REST_S = 2

function pagesOf(names) {
	const pages = []
	for (const name of names) {
		const more = [...(pages.at(-1) ?? []), name]
		const fits = pages.length && more.length <= MOST_CHARTS && searchText({metric: more}).length <= MOST_CHARACTERS
		if (fits) pages.at(-1).push(name)
		else pages.push([name])
	}
	return pages
}

export class CustomMetrics {
	#panels = new Panels()
	#choice
	#parameter

	/** The URL's `parameter` names a metric of the page that is shown. */
	constructor(title, parameter) {
		this.#parameter = parameter
		this.#choice = new Choice("Show from", parameter)
		this.element = section(title, this.#choice, this.#panels)
		this.element.hidden = true
	}

	/** `subject` has `kind` and `where`. `found` gets each metric that has data, with its figures.
	 * @param {View} view */
	load(view, subject, marks, found = _metrics => {}) {
		if (![...view.metrics.values()].some(metric => metric.id === null)) return
		return view.part(this.#parameter, REST_S, async () => {
			const {from, to} = view.range
			const {metrics} = await view.get("custom_metrics", {from, to, ...subject})
			// Some may be newer than the table that the dashboard was opened with.
			for (const {name} of metrics) {
				view.metrics.set(name, {...view.metrics.get(name), name, id: null, title: name, unit: "", type: "gauge"})
			}
			found(metrics.map(figures => ({...view.metrics.get(figures.name), ...figures})))
			const pages = pagesOf(metrics.map(metric => metric.name))
			const page = pages.find(names => names.includes(view.params[this.#parameter])) ?? pages[0]
			const answer = page && (await view.series({metric: page, ...subject}))
			this.element.hidden = !page
			if (!page) return
			this.#choice.show(
				pages.map(([first]) => [first, first.length > 48 ? `${first.slice(0, 20)}…${first.slice(-27)}` : first]),
				page[0]
			)
			this.#choice.element.hidden = pages.length < 2
			this.#panels.show(
				view,
				page.map(name => metricPanel(view, answer, name)),
				marks
			)
		})
	}
}

// Small pieces that pages share.

import {box, div, fill, h} from "../lib/dom.js"
import {LABEL_TITLES} from "../lib/entities.js"
import {NONE, number, quantity, share} from "../lib/format.js"
import {change, changed} from "../lib/route.js"
import {HEAT_LEVELS} from "./theme.js"

export const link = (href, ...text) => h("a", {href}, text)

export const muted = (...text) => h("span", {class: "muted"}, text)

export const badge = (text, kind, title) => h("span", {class: `badge ${kind}`, title}, text)

export const approximate = () =>
	badge("approximate", "caution", "Some of this was prorated from coarser rollups, or lacks damaged data")

export function section(title, tools, ...content) {
	const head = h("header", {}, h("h2", {}, title), box("tools", tools))
	return h("section", {"aria-label": title}, head, content)
}

/** A page's title, under the pages that lead to it, which are pairs of address and name. */
export function heading(title, subtitle = null, trail = []) {
	const crumbs = trail.map(([href, name]) => [link(href, name), muted(" / ")])
	return [
		trail.length > 0 && h("nav", {"aria-label": "Breadcrumb"}, crumbs),
		h("h1", {}, title),
		subtitle && h("p", {class: "muted"}, subtitle)
	]
}

export function tile(title, value, note) {
	return box("card tile", muted(title), h("b", {}, value ?? NONE), muted(note))
}

/** A finding or a verdict: its `severity` is "problem", "advice" or neither. */
export function findingCard(severity, tag, title, advice, details) {
	const what = advice && h("p", {}, h("b", {}, "What to try: "), advice)
	return box(`card finding ${severity}`, h("h3", {}, h("span", {}, tag), title), details, what)
}

/** An input of a form, after its title. */
export const field = (title, attributes) => h("label", {class: "choice"}, muted(title), h("input", attributes))

/** Pairs of name and value. */
export function facts(pairs) {
	const fact = ([name, value]) => div(h("dt", {}, name), h("dd", {}, value))
	return h("dl", {class: "card facts"}, pairs.map(fact))
}

/** An entity's labels: the usual ones first and by their titles, then the site's own. */
export function labelFacts(labels, more = []) {
	const usual = [...LABEL_TITLES].filter(([name]) => labels[name])
	const others = Object.entries(labels).filter(([name]) => !LABEL_TITLES.has(name))
	return facts([...usual.map(([name, title]) => [title, labels[name]]), ...others, ...more])
}

export function heatScale(top, unit) {
	const steps = Array.from({length: HEAT_LEVELS}, (_, i) => h("i", {class: `heat${i}`}))
	const scale = ["0", h("span", {}, steps), quantity(top, unit)]
	return h("span", {class: "scale"}, scale, h("i", {class: "missing"}), "no data")
}

/** Those of the named parameters that the URL has. */
export const filtersOf = (params, names) =>
	Object.fromEntries(Object.entries(params).filter(([name]) => names.includes(name)))

/** A link that removes something from the view, by changing these parameters. */
export const chip = (text, params) =>
	h("a", {class: "badge active", href: changed(params), title: "Remove"}, `${text} ✕`)

export const chips = filters =>
	Object.entries(filters).map(([name, value]) =>
		chip(`${name === "account" ? "team" : name}: ${value}`, {[name]: null})
	)

/** Parts of a whole, each as a name, its share, the class of its colour and perhaps its size. */
export function bar(parts) {
	const segment = ([name, part, shade]) => h("i", {class: shade, title: name, style: `flex: ${part}`})
	const key = ([name, part, shade, size]) =>
		h("span", {}, h("i", {class: shade}), name, h("b", {}, share(part)), size != null && muted(number(size)))
	return [box("bar", parts.filter(([, part]) => part).map(segment)), box("legend parts", parts.map(key))]
}

/** A menu that sets one parameter of the URL. */
export class Choice {
	constructor(title, parameter) {
		const onchange = () => change({[parameter]: this.select.value})
		this.select = h("select", {"aria-label": title, onchange})
		this.element = h("label", {class: "choice"}, muted(title), this.select)
	}

	/** `options` are pairs of value and text. */
	show(options, chosen) {
		fill(
			this.select,
			options.map(([value, text]) => h("option", {value}, text))
		)
		if (this.select.value !== chosen) this.select.value = chosen
	}

	showMetrics(view, names, chosen) {
		this.show(
			names.map(name => [name, view.metrics.get(name).title]),
			chosen
		)
		this.element.hidden = !chosen
	}
}

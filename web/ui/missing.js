// The banner that says which data a page lacks because it is damaged.

import {fill, h} from "../lib/dom.js"

const NAMED = 3
const banner = document.getElementById("missing")
const stretches = new Set()

export function forgetMissing() {
	stretches.clear()
	banner.hidden = true
}

/** Adds what a query's answer lacks. */
export function showMissing({missing = []}, zone) {
	for (const {from, to} of missing) stretches.add(zone.span(from, to))
	if (!missing.length) return
	const more = stretches.size > NAMED ? `, and ${stretches.size - NAMED} more` : ""
	const times = [...stretches].slice(0, NAMED).join("; ")
	fill(banner, h("b", {}, "Damaged data. "), `These figures lack some readings of ${times}${more}.`)
	banner.hidden = false
}

// How training runs and their values are written and linked to.

import {NONE} from "./format.js"
import {OWN_DATES} from "./jobs.js"

export const STEP_TIME = "step_time"

export const runLink = (view, {id}) => view.link("run", {id, ...OWN_DATES})

export const compareLink = (view, ids, metric) => view.link("compare", {ids: ids.join(","), metric, ...OWN_DATES})

const FIVE_DIGITS = new Intl.NumberFormat("en", {maximumSignificantDigits: 5})

/** Two losses may differ in the fifth digit. What is not finite comes as text. */
export function precise(value) {
	if (value == null || typeof value === "string") return value ?? NONE
	const size = Math.abs(value)
	if (size && (size < 1e-4 || size >= 1e7)) return value.toExponential(4).replace(/\.?0*e/, "e")
	return FIVE_DIGITS.format(value)
}

export const setting = value => (value == null ? null : typeof value === "string" ? value : JSON.stringify(value))

/** A name such as `constructor` must not find what every object has. */
export const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : null)

export const titleOf = metric => (metric === STEP_TIME ? "Step time" : metric)

/** The metrics that runs have, losses first and the step time last. */
export function metricNames(runs) {
	const names = [...new Set(runs.flatMap(run => Object.keys(run.metrics)))]
	const place = name => (name === STEP_TIME ? 2 : /loss/i.test(name) ? 0 : 1)
	return names.sort((a, b) => place(a) - place(b))
}

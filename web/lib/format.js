import {DAY, HOUR, MINUTE} from "./time.js"

export const NONE = "–"

const FORMATS = [0, 1, 2].map(most => new Intl.NumberFormat("en", {maximumFractionDigits: most}))
const TINY = new Intl.NumberFormat("en", {maximumSignificantDigits: 2})
const LARGER_UNITS = {
	KiB: [1024, "MiB", "GiB"],
	MiB: [1024, "GiB", "TiB"],
	"MiB/s": [1024, "GiB/s", "TiB/s"],
	µs: [1000, "ms", "s"],
	W: [1000, "kW", "MW"],
	J: [1000, "kJ", "MJ", "GJ"],
	B: [1024, "KiB", "MiB", "GiB", "TiB"]
}

const COMPACT = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3})

/** For where there is no room for millions. */
export const brief = value => (Math.abs(value) >= 1e6 ? COMPACT.format(value) : number(value))

export const natural = new Intl.Collator("en", {numeric: true}).compare

export function number(value) {
	if (value == null) return NONE
	const size = Math.abs(value)
	return (size < 0.1 ? TINY : FORMATS[size >= 1000 ? 0 : size >= 10 ? 1 : 2]).format(value)
}

/** The unit that suits a size, and how many of the given unit it holds. */
export function unitFor(size, unit) {
	const [base, ...names] = LARGER_UNITS[unit] ?? []
	let factor = 1
	for (const name of names) {
		if (Math.abs(size) < 2 * factor * base) break
		;[factor, unit] = [factor * base, name]
	}
	return {factor, unit}
}

export const withUnit = (text, unit) => (/^(%|\/|$)/.test(unit) ? text + unit : `${text} ${unit}`)

export function quantity(value, baseUnit = "") {
	if (value == null) return NONE
	const {factor, unit} = unitFor(value, baseUnit)
	return withUnit(number(value / factor), unit)
}

export function interval(low, high, baseUnit) {
	const {factor, unit} = unitFor(high, baseUnit)
	const alike = !low || unitFor(low, baseUnit).unit === unit
	const start = alike ? number(low / factor) : quantity(low, baseUnit)
	return `${start} to ${quantity(high, baseUnit)}`
}

export const share = part => quantity(part == null ? null : 100 * part, "%")

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`

export function duration(seconds) {
	if (seconds == null) return NONE
	const units = Object.entries({d: DAY, h: HOUR, min: MINUTE})
	const [name, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["s", 1]
	return `${FORMATS[1].format(seconds / size)} ${name}`
}

// A view's whole state is in the URL's fragment: #/PAGE?NAME=VALUE. That needs nothing from the
// server, and holds under any path prefix.

export function current() {
	const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/)
	return {page, params: Object.fromEntries(new URLSearchParams(search))}
}

/** Arrays repeat their name; missing and empty values are left out. */
export function searchText(params) {
	const pairs = Object.entries(params).flatMap(([name, values]) => [values].flat().map(value => [name, value ?? ""]))
	return String(new URLSearchParams(pairs.filter(([, value]) => value !== "")))
}

export function href(page, params = {}) {
	const search = searchText(params)
	return `#/${page}${search && "?"}${search}`
}

export function go(address) {
	location.hash = address
}

/** The address of this view with some parameters changed. */
export function changed(params) {
	const route = current()
	return href(route.page, {...route.params, ...params})
}

/** A parameter that has several values has one on each line. */
export const listed = text => (text ? text.split("\n") : [])

export const without = (values, one) => values.filter(other => other !== one).join("\n")

export const change = params => go(changed(params))

/** Notes parameters in the URL that the page has already applied, with no new step for Back. */
export const remember = params => history.replaceState(null, "", changed(params))

/** A wrong address or a failed request, to tell the user. `passing` says that trying again may help. */
export class Problem extends Error {
	constructor(message, passing = false) {
		super(message)
		this.passing = passing
	}
}

// Turns the URL into a page, and keeps a live page fresh. pages/index.js says what a page is.

import {fill, h} from "./lib/dom.js"
import {current, go, href} from "./lib/route.js"
import {openView, restAfter} from "./lib/view.js"
import {entryOf, menuFor, openPage} from "./pages/index.js"
import {forgetMissing, showMissing} from "./ui/missing.js"
import {startTheme} from "./ui/theme.js"
import {Toolbar} from "./ui/toolbar.js"

const RETRY_S = 5
const LIVE_S = 2
const PARTS_LIVE_S = 1

const find = selector => document.querySelector(selector)
const main = find("main")
const failure = find("#failure")
const toolbar = new Toolbar()
const zoneNote = h("p", {id: "zone", class: "muted"}) // for pages that have no toolbar to state it
let isPrivate = false
let shown = null
let loading = null
let timer = null

/** Loads the whole page anew, and drops the requests that are under way. */
async function render({quietly = false} = {}) {
	loading?.abort()
	const {signal} = (loading = new AbortController())
	if (!quietly) main.ariaBusy = "true"
	showMenu(current())
	forgetMissing()
	const fail = error => {
		if (signal.aborted) return
		loading.abort()
		report(error)
		main.ariaBusy = "false"
		later(error.passing && RETRY_S, () => render({quietly: true}))
	}
	const visit = {signal, fail, due: new Map()}
	const update = async refreshing => {
		const again = await load(current(), {...visit, refreshing})
		signal.throwIfAborted()
		failure.hidden = true
		main.ariaBusy = "false"
		later(again, () => update(true).catch(fail))
	}
	later(null)
	await update(false).catch(fail)
}

/** Gives the seconds until the page is due again, if it is. */
async function load(route, visit) {
	const {signal} = visit
	const view = await openView(route, visit)
	find("#simulated").hidden = !view.status.simulated
	view.onAnswer = answer => showMissing(answer, view.zone)
	isPrivate = view.status.private
	find("#private").hidden = !isPrivate
	showMenu(route)
	if (view.status.simulated) import("./ui/scenarios.js").catch(() => {}) // the demo does without
	const page = await openPage(view, shown)
	if (hasRange(page)) await view.chooseRange(page)
	signal.throwIfAborted()
	view.refreshing &&= page === shown
	if (page !== shown) show(page)
	zoneNote.textContent = `Time zone ${view.zone.name}`
	if (!hasRange(page)) {
		await page.load(view)
		return page.refresh
	}
	toolbar.show(view)
	view.onResolution = answer => toolbar.showResolution(answer)
	const start = performance.now()
	await page.load(view)
	const took = (performance.now() - start) / 1000
	if (page.subject) toolbar.showPeriods(view, await view.periods(page.subject))
	if (!view.range.live) return null
	return page.paced ? PARTS_LIVE_S : Math.max(LIVE_S, restAfter(visit.due.size ? 0 : took, page.refresh))
}

const hasRange = page => page.subject || page.dates

/** Only a range that the user chose goes along: each page has its own to open on. */
function showMenu({page, params}) {
	const {from, to, tz} = params
	const entry = ([name, title]) =>
		h("a", {href: href(name, {from, to, tz}), "aria-current": name === entryOf(page) && "page"}, title)
	fill(find("#pages"), menuFor(isPrivate).map(entry))
}

function show(page) {
	toolbar.reset()
	toolbar.element.remove()
	toolbar.periods.remove()
	main.replaceChildren(page.element)
	if (hasRange(page)) {
		find("#pinned").append(toolbar.element)
		main.prepend(toolbar.periods)
	} else if (!page.timeless) main.prepend(zoneNote)
	if (shown) main.focus({preventScroll: true})
	scrollTo(0, 0)
	document.title = `${page.title} · fastcol`
	shown = page
}

function report(error, lead = error.passing && shown ? "Not up to date. " : "This cannot be shown. ") {
	// Anything but a failed request or a wrong address is our own fault, and belongs in the console.
	if (error.passing === undefined) console.error(error)
	fill(
		failure,
		h("span", {}, h("b", {}, lead), error.message),
		error.passing
			? h("button", {type: "button", onclick: () => render()}, "Try again")
			: h("a", {href: href("")}, "Back to the fleet")
	)
	failure.hidden = false
}

function later(seconds, act) {
	clearTimeout(timer)
	if (seconds) timer = setTimeout(() => (document.hidden ? later(1, act) : act()), seconds * 1000)
}

const search = find("#search")
search.addEventListener("submit", event => {
	event.preventDefault()
	go(href("search", {q: search.elements.q.value.trim(), tz: current().params.tz}))
})
addEventListener("keydown", event => {
	if (event.key !== "/" || document.activeElement.matches("input, select")) return
	event.preventDefault()
	search.elements.q.select()
})
addEventListener("unhandledrejection", event => report(event.reason, "Not done. "))
addEventListener("hashchange", () => render())
addEventListener("reload", () => render())
startTheme(find("#theme"))
render()

// Turns the URL into a page, and keeps a live page fresh. pages/index.js says what a page is.

import { fill, h } from "./lib/dom.js";
import { current, go, href } from "./lib/route.js";
import { openView } from "./lib/view.js";
import { MENU, openPage } from "./pages/index.js";
import { startTheme } from "./ui/theme.js";
import { Toolbar } from "./ui/toolbar.js";

const RETRY_S = 5;
const LIVE_S = 3;
const REST_FACTOR = 4; // a costly view rests for this many times as long as it took

const main = document.querySelector("main");
const failure = document.querySelector("#failure");
const toolbar = new Toolbar();
let shown = null;
let loading = null;
let timer = null;

async function render({ quietly = false } = {}) {
	clearTimeout(timer);
	loading?.abort();
	const { signal } = (loading = new AbortController());
	if (!quietly) main.ariaBusy = "true";
	let again;
	try {
		again = await load(current(), signal);
		failure.hidden = true;
	} catch (error) {
		if (signal.aborted) return;
		report(error);
		again = error.passing && RETRY_S;
	}
	if (signal.aborted) return;
	main.ariaBusy = "false";
	if (again) refreshIn(again);
}

/** Gives the seconds until the page is due again, if it is. */
async function load(route, signal) {
	const view = await openView(route, signal);
	document.querySelector("#simulated").hidden = !view.status.simulated;
	const page = openPage(view, shown);
	if (hasRange(page)) await view.chooseRange(page);
	signal.throwIfAborted();
	if (page !== shown) show(page);
	// Only a range that the user chose goes along: each page has its own to open on.
	const { from, to } = route.params;
	const entry = ([name, title]) =>
		h(
			"a",
			{ href: view.link(name, { from, to }), "aria-current": name === route.page && "page" },
			title,
		);
	fill(document.querySelector("#pages"), MENU.map(entry));
	if (!hasRange(page)) {
		await page.load(view);
		return page.refresh;
	}
	toolbar.show(view);
	view.onResolution = (answer) => toolbar.showResolution(answer);
	const start = performance.now();
	await page.load(view);
	const took = (performance.now() - start) / 1000;
	if (page.subject) toolbar.showPeriods(view, await view.periods(page.subject));
	return view.range.live && Math.max(page.refresh ?? LIVE_S, REST_FACTOR * took);
}

const hasRange = (page) => page.subject || page.dates;

function show(page) {
	toolbar.reset();
	toolbar.element.remove();
	toolbar.periods.remove();
	main.replaceChildren(page.element);
	if (hasRange(page)) {
		document.querySelector("#pinned").append(toolbar.element);
		main.prepend(toolbar.periods);
	}
	if (shown) main.focus({ preventScroll: true });
	scrollTo(0, 0);
	document.title = `${page.title} · fastcol`;
	shown = page;
}

function report(error) {
	// Anything but a failed request or a wrong address is our own fault, and belongs in the console.
	if (error.passing === undefined) console.error(error);
	fill(
		failure,
		h("span", {}, h("b", {}, "Not up to date. "), error.message),
		error.passing
			? h("button", { type: "button", onclick: () => render() }, "Try again")
			: h("a", { href: href("") }, "Back to the fleet"),
	);
	failure.hidden = false;
}

function refreshIn(seconds) {
	const refresh = () => (document.hidden ? refreshIn(1) : render({ quietly: true }));
	timer = setTimeout(refresh, seconds * 1000);
}

const search = document.querySelector("#search");
search.addEventListener("submit", (event) => {
	event.preventDefault();
	go(href("search", { q: search.elements.q.value.trim(), tz: current().params.tz }));
});
addEventListener("keydown", (event) => {
	if (event.key !== "/" || event.target.matches("input, select")) return;
	event.preventDefault();
	search.elements.q.select();
});
addEventListener("unhandledrejection", (event) => report(event.reason));
addEventListener("hashchange", () => render());
addEventListener("reload", () => render());
startTheme(document.querySelector("#theme"));
render();

// The demo's picker of faults, in the banner that says the data is simulated.

import {get, send} from "../lib/api.js"
import {fill, h} from "../lib/dom.js"
import {current, go, href} from "../lib/route.js"

const {scenarios} = await get("scenarios")
const state = h("span", {role: "status"})

async function play({target: menu}) {
	if (!menu.value) return
	menu.disabled = true
	fill(state, "Simulating a job…")
	try {
		const {job, cluster, start} = await send("POST", "scenarios", {name: menu.value})
		fill(state, `Job ${job} ran with this. Its verdict comes from the readings alone.`)
		go(href("job", {id: job, cluster, at: start, tz: current().params.tz}))
	} catch (error) {
		fill(state, error.message)
	}
	menu.disabled = false
}

if (Object.keys(scenarios).length) {
	const options = [["", "Choose a fault…"], ...Object.entries(scenarios)]
	const menu = h(
		"select",
		{"aria-label": "Scenario", onchange: play},
		options.map(([value, title]) => h("option", {value}, title))
	)
	document.querySelector("#simulated").append(" ", h("span", {class: "choice"}, menu, state))
}

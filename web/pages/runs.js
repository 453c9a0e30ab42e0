import {get} from "../lib/api.js"
import {box, div, fill, h} from "../lib/dom.js"
import {Problem, change, current, listed, remember, without} from "../lib/route.js"
import {STEP_TIME, compareLink, metricNames, own, setting} from "../lib/runs.js"
import {Choice, chip, heading} from "../ui/parts.js"
import {costNote, runColumns} from "../ui/runlist.js"
import {Table} from "../ui/table.js"

const STATES = ["running", "finished", "failed", "dead"]
const FIELD = /^((config|metric)\.|(id|name|user|account|state|job|workers|commit) *[!<=>])/
const [MOST, MOST_COMPARED, METRICS, SETTINGS] = [1000, 50, 2, 3]

const chosen = () => current().params.ids?.split(",") ?? []

export function runsPage() {
	const hint = "lr=0.01 or metric.loss<2"
	const wanted = h("input", {type: "search", placeholder: hint, "aria-label": "Condition", style: "width: 230px"})
	const onsubmit = event => {
		event.preventDefault()
		const text = wanted.value.trim()
		const condition = FIELD.test(text) ? text : /[<=>]/.test(text) ? `config.${text}` : `name=${text}`
		if (text) change({where: [...listed(current().params.where), condition].join("\n")})
		wanted.value = ""
	}
	const state = new Choice("State", "state")
	const [active, compare] = [box("tools"), h("a", {class: "badge active"})]
	const tools = [state, h("form", {class: "choice", onsubmit}, wanted)]
	const empty = "No run matches. A training script begins one with fastcol.start_run."
	const table = new Table("runs", "List", {empty, rows: 50, tools})
	const head = box("heading", heading("Runs"), compare, active)

	/** @param {View} view */
	async function load(view) {
		const {params} = view
		const conditions = listed(params.where)
		fill(
			active,
			conditions.map(one => chip(one, {where: without(conditions, one)}))
		)
		state.show([["", "any"], ...STATES.map(one => [one, one])], params.state ?? "")

		const ask = {where: [...conditions, ...(params.state ? [`state=${params.state}`] : [])], sort: params["runs.key"]}
		let answer = await view.get("runs", {...ask, limit: Math.min(MOST, table.limit)})
		let columns = columnsOf(view, answer.runs)
		// A metric's or a setting's column is known only once some runs are.
		const sort = table.orderKey(columns)
		if (sort && sort !== ask.sort) {
			remember({"runs.key": (ask.sort = sort)})
			answer = await view.get("runs", {...ask, limit: Math.min(MOST, table.limit)})
			columns = columnsOf(view, answer.runs)
		}
		const {runs, more} = answer
		const note = answer.current ? costNote(runs) : "Some figures are still being worked out"
		table.show(view, columns, runs, note, {more: more && table.limit < MOST, all: () => all(ask)})
		offer(view, runs)
		// The next page's files, so that a click waits for its curves alone.
		if (runs.length) import("./compare.js").catch(() => {})
	}

	function columnsOf(view, runs) {
		const sorted = current().params["runs.key"]?.replace(/^-/, "") ?? ""
		const first = (kind, names, most) => [
			...new Set([...names.slice(0, most), ...(sorted.startsWith(kind) ? [sorted.slice(kind.length)] : [])])
		]
		const names = [...new Set(runs.flatMap(run => Object.keys(run.config)))]
		const varied = names.filter(name => new Set(runs.map(run => setting(own(run.config, name)))).size > 1)
		const metrics = metricNames(runs).filter(name => name !== STEP_TIME)
		const tick = ({id}) => {
			const onchange = ({target}) => {
				remember({ids: [...chosen().filter(other => other !== id), ...(target.checked ? [id] : [])].join(",")})
				offer(view, runs)
			}
			return h("input", {
				type: "checkbox",
				"aria-label": `Compare ${id}`,
				onchange,
				"data-run": id,
				style: "min-height: 0; margin: 0; vertical-align: middle"
			})
		}
		return runColumns(view, runs, first("metric.", metrics, METRICS), first("config.", varied, SETTINGS), tick)
	}

	function offer(view, runs) {
		const ticked = chosen()
		for (const tick of table.element.querySelectorAll("[data-run]")) tick.checked = ticked.includes(tick.dataset.run)
		const ids = (ticked.length ? ticked : runs.map(run => run.id)).slice(0, MOST_COMPARED)
		compare.href = compareLink(view, ids, metricNames(runs.filter(run => ids.includes(run.id)))[0])
		compare.hidden = !ids.length
		fill(compare, `Compare ${ticked.length ? "the ticked" : "these"} ${ids.length}`)
	}

	return {title: "Runs", element: div(head, table), refresh: 10, load}
}

async function all(ask) {
	const {runs, more} = await get("runs", {...ask, limit: MOST})
	if (more) throw new Problem(`A download takes ${MOST} runs at most; "fastcol runs" takes any.`)
	return runs
}

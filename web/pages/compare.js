import {box, div, fill, h} from "../lib/dom.js"
import {count} from "../lib/format.js"
import {Problem, change, changed} from "../lib/route.js"
import {STEP_TIME, metricNames, setting, titleOf} from "../lib/runs.js"
import {SCALES, axisView, curvePanel, key} from "../ui/curves.js"
import {Panels} from "../ui/panels.js"
import {Choice, heading, link, section} from "../ui/parts.js"
import {costNote, patch, runColumns} from "../ui/runlist.js"
import {Table, textColumn} from "../ui/table.js"

const AXES = Object.entries({step: "step", elapsed: "time since its start"})
const PARTS = {config: "", code: "code: ", packages: "package: "}
const POINTS = 500

export function comparePage({ids}) {
	if (!ids) throw new Problem("The address names no runs.")
	const id = [...new Set(ids.split(","))]
	const [head, whole, patches] = [box("heading"), h("span"), div()]
	const [metric, axis, scale] = [new Choice("Metric", "metric"), new Choice("By", "axis"), new Choice("Scale", "scale")]
	axis.select.onchange = () => change({axis: axis.select.value, start: null, end: null})
	const panels = new Panels("metrics")
	const results = new Table("results", "Results", {rows: 50})
	const differences = new Table("differences", "Differences", {
		empty: "Configuration, code and packages are the same.",
		rows: 30
	})
	const element = div(head, section("Curves", [whole, metric, axis, scale], panels), results, differences, patches)
	const page = {title: "Compare runs", element, load}

	/** @param {View} view */
	async function load(view) {
		const {params} = view
		fill(head, heading(`${count(id.length, "run")} compared`, null, [[view.link("runs"), "Runs"]]))
		const early = params.metric && curvesOf(view, params.metric)
		if (early) early.catch(() => {}) // it is awaited below, unless the list is refused too
		const {runs, current} = await view.get("runs", {id})
		const names = metricNames(runs)
		const shown = params.metric ?? names[0]
		metric.show(
			[...new Set([...names, shown ?? ""])].map(name => [name, titleOf(name)]),
			shown
		)
		axis.show(AXES, params.axis ?? "step")
		scale.show(SCALES, params.scale ?? "linear")
		fill(whole, params.start && link(changed({start: null, end: null}), "Show all"))
		page.refresh = (!current || runs.some(run => run.state === "running")) && 10
		if (shown) await showCurves(view, runs, [...new Set([shown, ...names.filter(name => name === STEP_TIME)])], early)
		else panels.show(view, [])
		const listed = shown ? [...new Set([shown, ...names.filter(name => name !== STEP_TIME)])].slice(0, 3) : []
		const columns = runColumns(view, runs, listed, [], run => key(id.indexOf(run.id)))
		results.show(view, columns, runs, costNote(runs))
		showDifferences(view, await view.get("run_diff", {id}))
	}

	/** @param {View} view */
	function curvesOf(view, metric) {
		const {axis, start, end} = view.params
		return view.get("run_curves", {id, metric, axis, from: start, to: end, points: POINTS})
	}

	/** The first metric is drawn before the next is asked for. */
	async function showCurves(view, runs, metrics, early) {
		const {scale} = view.params
		const describe = one => {
			const {name} = runs[id.indexOf(one)]
			return {style: id.indexOf(one), name: runs.filter(run => run.name === name).length > 1 ? one : name}
		}
		const drawn = []
		let shared = null
		for (const metric of metrics) {
			const answer = await ((!drawn.length && early) || curvesOf(view, metric))
			shared ??= axisView(answer, view.params)
			drawn.push(curvePanel(answer, metric, {describe, log: scale === "log", height: drawn.length ? 110 : 280}))
			if (!view.refreshing || drawn.length === metrics.length) panels.show(shared, drawn)
		}
	}

	function showDifferences(view, answer) {
		const text = (name, value) => (name === "command" && Array.isArray(value) ? value.join(" ") : setting(value))
		const rows = Object.entries(PARTS).flatMap(([part, prefix]) =>
			Object.entries(answer[part]).map(([name, values]) => ({
				name: prefix + name,
				values: values.map(value => text(name, value))
			}))
		)
		const column = (one, i) =>
			textColumn(
				one,
				row => row.values[i],
				row => row.values[i] && h("span", {title: row.values[i]}, row.values[i])
			)
		differences.show(view, [textColumn("What differs", "name"), ...id.map(column)], rows)
		fill(
			patches,
			answer.withheld && h("p", {}, "Commands and uncommitted changes are not compared: only a run's user and admins see them."),
			answer.diffs.map((text, i) => text && section(`Uncommitted changes of ${id[i]}`, null, patch(text)))
		)
	}

	return page
}

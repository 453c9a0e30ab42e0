import {box, div, fill} from "../lib/dom.js"
import {gpuLink, gpuName} from "../lib/entities.js"
import {showJobs} from "../ui/joblist.js"
import {heading} from "../ui/parts.js"
import {showRuns} from "../ui/runlist.js"
import {Table, hostColumn, linkColumn, textColumn} from "../ui/table.js"

export function searchPage({q}) {
	const [jobs, runs] = [new Table("jobs", "Jobs"), new Table("runs", "Training runs")]
	const [gpus, ends] = [new Table("gpus", "GPUs"), new Table("ports", "NICs and switch ports")]
	const tables = [jobs, runs, gpus, ends]
	const none = box("empty")

	/** @param {View} view */
	async function load(view) {
		/** The answer for the first of the fields that has a match. */
		async function named(list, fields) {
			const answers = await Promise.all((q ? fields : []).map(name => view.get(list, {where: {[name]: q}})))
			return answers.find(answer => answer[list].length) ?? {[list]: []}
		}
		const [ofJobs, ofRuns] = await Promise.all([
			named("jobs", ["job", "user", "account", "name"]),
			named("runs", ["id", "name", "job", "user"]),
			loadGpus(view),
			loadEnds(view)
		])
		showJobs(jobs, view, ofJobs.jobs, ofJobs.more)
		showRuns(runs, view, ofRuns.runs)
		none.hidden = tables.some(table => !table.element.hidden)
		fill(none, "Nothing matches. Only hosts and GPUs are found by a part of their name.")
	}

	/** @param {View} view */
	async function loadGpus(view) {
		const {entities} = await view.get("entities", {search: q})
		const latest = new Map(entities.map(({labels: l}) => [l.uuid ?? `${l.gpu} ${l.host}`, l]))
		const labels = ["Model", "UUID", "Serial"].map(title => textColumn(title, title.toLowerCase()))
		gpus.show(
			view,
			[linkColumn("GPU", gpuName, gpu => gpuLink(view, gpu)), hostColumn(view), ...labels],
			[...latest.values()]
		)
		gpus.element.hidden = !latest.size
	}

	/** By the names that alerts and verdicts give them.
	 * @param {View} view */
	async function loadEnds(view) {
		const [, host, part] = q?.match(/^([^/]+)(?:\/(.+?))?(?:,? class \d+)?$/) ?? []
		const wanted = part ? {nic: {host, nic: part}, port: {port: `${host}/${part}`}} : {port: {switch: host}}
		const find = async ([kind, where]) => {
			const {entities} = host && view.status.entities[kind] ? await view.get("entities", {kind, where}) : {entities: []}
			const names = new Set(entities.map(({labels}) => (kind === "nic" ? `${host}/${part}` : labels.port)))
			return [...names].map(name => ({kind, name}))
		}
		const rows = (await Promise.all(Object.entries(wanted).map(find))).flat()
		ends.show(view, [linkColumn("Name", "name", ({kind, name}) => view.link(kind, {[kind]: name}))], rows)
		ends.element.hidden = !rows.length
	}

	return {title: "Search", element: div(box("heading", heading("Search", q)), none, tables), load}
}

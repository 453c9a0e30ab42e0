import {box, div, fill} from "../lib/dom.js"
import {gpuLink, gpuName} from "../lib/entities.js"
import {showJobs} from "../ui/joblist.js"
import {heading} from "../ui/parts.js"
import {Table, hostColumn, linkColumn, textColumn} from "../ui/table.js"

export function searchPage({q}) {
	const [jobs, gpus] = [new Table("jobs", "Jobs"), new Table("gpus", "GPUs")]
	const none = box("empty")

	async function load(view) {
		const ask = name => view.get("jobs", {where: {[name]: q}})
		const [{entities}, ...lists] = await Promise.all([
			view.get("entities", {search: q}),
			...(q ? ["job", "user", "account"] : []).map(ask)
		])
		const named = lists.find(list => list.jobs.length) ?? {jobs: []}
		showJobs(jobs, view, named.jobs, named.more)
		const latest = new Map(entities.map(({labels: l}) => [l.uuid ?? `${l.gpu} ${l.host}`, l]))
		const labels = ["Model", "UUID", "Serial"].map(title => textColumn(title, title.toLowerCase()))
		gpus.show(
			view,
			[linkColumn("GPU", gpuName, gpu => gpuLink(view, gpu)), hostColumn(view), ...labels],
			[...latest.values()]
		)
		gpus.element.hidden = !latest.size
		none.hidden = latest.size + named.jobs.length > 0
		fill(none, "Nothing matches. A job's id, a user and a team must be given in full.")
	}

	return {title: "Search", element: div(box("heading", heading("Search", q)), none, jobs, gpus), load}
}

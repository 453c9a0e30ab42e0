// Jobs on the time axis of a host or a GPU.

import {h} from "../lib/dom.js"
import {gpuName} from "../lib/entities.js"
import {natural} from "../lib/format.js"
import {jobLink} from "../lib/jobs.js"
import {badge, muted} from "./parts.js"
import {COLOURS, laneLayout} from "./plots.js"

const keyOf = ({job, cluster, start}) => `${job} ${cluster} ${start}`

/** The jobs on those of a host's devices that `own` accepts. Each hold gains its job as `of`.
 * @param {View} view */
export async function holdsOn(view, host, own = () => true) {
	const {from, to} = view.range
	if (!view.status.jobs) return {holds: [], jobs: [], truncated: false}
	const answer = await view.get("holds", {host, from, to})
	const jobs = new Map(answer.jobs.map((job, i) => [keyOf(job), {...job, style: i % COLOURS}]))
	const holds = answer.holds.filter(own).map(hold => ({...hold, of: jobs.get(keyOf(hold))}))
	return {...answer, holds}
}

export const workload = ({job, name, user}) => [job, name, user].filter(Boolean).join(" · ")

/** A lane for each GPU, with a bar that leads to each job. */
export function holdsPanel(view, answer, {holds, truncated}) {
	if (!holds.length) return null
	const lanes = [...Map.groupBy(holds, hold => gpuName(hold))].map(([name, spans]) => ({name, spans}))
	lanes.sort((a, b) => natural(a.name, b.name))
	const {pitch, thick, laneAt, drawNames, ...size} = laneLayout(lanes)
	const under = at => laneAt(at)?.spans.filter(({from, to}) => from <= at.time && at.time < to) ?? []

	function draw(frame) {
		const {pen, colour, x, top} = frame
		drawNames(frame)
		pen.textAlign = "left"
		lanes.forEach(({spans}, row) => {
			for (const {from, to, of} of spans) {
				const [y, width] = [top + row * pitch, x(to) - x(from)]
				Object.assign(pen, {fillStyle: colour(`series${of.style}`), globalAlpha: 0.3})
				pen.fillRect(x(from), y, Math.max(1, width - 1), thick)
				Object.assign(pen, {fillStyle: colour("text"), globalAlpha: 1})
				const text = [workload(of), of.job].find(text => pen.measureText(text).width < width - 8)
				// Jobs that share a GPU lie on top of each other, and only the legend can name them.
				const alone = !spans.some(other => other.of !== of && other.from < to && other.to > from)
				if (text && alone) pen.fillText(text, x(from) + 4, y + pitch / 2)
			}
		})
	}

	function legend(index, at) {
		const names = under({...at, y: lanes.length > 1 ? at.y : 0}).map(({of}) => h("b", {}, workload(of)))
		return index !== null && names.length ? names : muted("A bar leads to its job")
	}
	const linkAt = at => !at.onLabel && under(at)[0] && jobLink(view, under(at)[0])
	const notes = truncated && badge("only the latest", "caution")
	const plot = {...size, draw, legend, linkAt}
	return {key: "jobs", title: "Jobs", notes, answer, wide: true, shading: [], plot}
}

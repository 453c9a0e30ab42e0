// Why a job is slow, with the signals that say so under each other on one time axis.

import {box, div, fill, h} from "../lib/dom.js"
import {gpuLink, gpuName, hostLink} from "../lib/entities.js"
import {share} from "../lib/format.js"
import {LAYERS, severityOf} from "../lib/layers.js"
import {Panels, linesPanel} from "./panels.js"
import {facts, findingCard, link, muted, section} from "./parts.js"

const REST_S = 30

export class Verdict {
	#text = box("stack")
	#panels = new Panels()
	#signals = div(this.#panels)
	#key = muted("Amber beneath a chart is the slowdown")
	element = section("Why is it slow?", this.#key, box("stack", this.#text, this.#signals))

	/** @param {View} view */
	async load(view, job) {
		const {from, to, live} = view.range
		this.element.hidden = !job.devices.length || from >= job.seen || to <= job.start
		if (this.element.hidden) return
		const asked = {id: job.job, cluster: job.cluster, at: job.start, from, to: live ? null : to}
		await view.part("verdict", REST_S, async () => this.#show(view, await view.get("why", asked)))
	}

	#show(view, why) {
		const {layer, summary, advice, slowdown, evidence, missing} = why
		const moments = evidence.filter(one => one.time)
		const card = findingCard(severityOf(layer), LAYERS[layer], summary, advice, [
			moments.map(({text, time}) => h("p", {}, `${view.zone.moment(time, true)}: ${text}`)),
			missing.length > 0 && h("p", {class: "muted"}, h("b", {}, "Missing: "), missing.join(" "))
		])
		const pairs = factsOf(view, why)
		fill(this.#text, card, pairs.length > 0 && facts(pairs))

		const panel = (one, key) => {
			const lines = [{name: one.component, mean: one.values}]
			if (one.peers) lines.push({name: "its peers", mean: one.peers, style: 5})
			const made = linesPanel(one.text, why, lines, one.unit, {wide: true, height: 64})
			return made && {...made, key}
		}
		const panels = layer === "none" ? [] : evidence.filter(one => one.values).map(panel)
		const shading = why.times.map(time => Number(slowdown?.from <= time && time < slowdown?.to))
		this.#signals.hidden = !panels.some(Boolean)
		this.#key.hidden = this.#signals.hidden || !slowdown
		this.#panels.show(view, panels, {shading})
	}
}

function factsOf(view, {component, kind, host, slowdown, straggler, basis}) {
	const isEnd = kind === "port" || kind === "nic"
	const place = link(isEnd ? view.link(kind, {[kind]: component}) : hostLink(view, host), component)
	const rank = straggler?.rank == null ? "" : `rank ${straggler.rank}, `
	return Object.entries({
		Suspect: component && place,
		Slowdown: slowdown && `${share(slowdown.loss)}, ${view.zone.span(slowdown.from, slowdown.to)}`,
		"Throughput read from": slowdown && view.metrics.get(basis).title,
		Straggler: straggler && link(gpuLink(view, straggler), `${rank}${straggler.host} ${gpuName(straggler)}`)
	}).filter(([, value]) => value)
}

import {arrange, box, div, fill, h} from "../lib/dom.js"
import {hostLink} from "../lib/entities.js"
import {count, duration, number} from "../lib/format.js"
import {allDates, jobLink} from "../lib/jobs.js"
import {HOUR} from "../lib/time.js"
import {badge, chips, filtersOf, heading, link, muted, tile} from "../ui/parts.js"
import {Table, linkColumn, longColumn, numberColumn, textColumn} from "../ui/table.js"

const WORST = 50
const JOBS_SHOWN = 3
const NAMES_SHOWN = 6
const SIGNS = {
	stalled: ["stalled", "fault"],
	link: ["link failed", "fault"],
	errors: ["errors", "fault"],
	drops: ["drops", "fault"],
	waits: ["waits", ""],
	pauses: ["pauses", ""],
	marks: ["ECN marks", ""]
}
const TITLES = {
	watchdog_storms: "Stalls",
	link_downs: "Downs",
	link_recoveries: "Recoveries",
	symbol_errors: "Symbol errors",
	rx_errors: "Errors in",
	rx_discards: "Drops in",
	tx_discards: "Drops out",
	xmit_wait: "Wait ticks",
	pause_rx: "Pauses in",
	pause_tx: "Pauses out",
	ecn_marked: "ECN marks",
	queue_peak: "Queue peak",
	net_tx: "Sent",
	net_rx: "Received"
}
const GAPS = {
	gpus_without_nic: ["GPUs with no NIC", "Run the agent there, or name them in a cabling CSV"],
	nics_without_port: ["NICs with no port", "Run lldpd, or import ibnetdiscover or a cabling CSV"],
	nics_without_counters: ["NICs with no counters", "Run the agent there"],
	ports_without_counters: ["Ports with no counters", "Give the server --switches, or import perfquery"]
}

export function fabricPage() {
	const [head, tiles, classes, quiet] = [box("heading"), box("tiles"), div(), h("p", {class: "muted below"})]
	const gaps = new Table("unmapped", "Unmapped", {empty: "Every GPU leads to a switch port that has counters."})
	const clocks = new Table("clocks", "Clocks too far apart to compare")
	const tables = new Map()

	function showClass(view, {class: name, ports, showing, worst}) {
		const title = name === null ? "Whole ports" : `Traffic class ${name}`
		if (!tables.has(name)) tables.set(name, new Table(`class-${name ?? "all"}`, title, {rows: 8}))
		const figure = ([metric, heading]) =>
			worst.some(row => row.values[metric]) &&
			numberColumn(heading, row => row.values[metric], view.metrics.get(metric).unit)
		const columns = [
			linkColumn("Port", "port", ({port}) => view.link("port", {port})),
			textColumn("Sign", "sign", row => badge(...SIGNS[row.sign])),
			textColumn(
				"Cabled to",
				row => row.peers.map(peer => peer.name).join(", ") || null,
				row => (row.peers.length ? row.peers.map((peer, i) => [i > 0 && ", ", endLink(view, peer)]) : null)
			),
			...Object.entries(TITLES).map(figure),
			textColumn(
				"Jobs",
				row => row.jobs.map(job => job.job).join(" ") || null,
				row => jobsOf(view, row)
			)
		]
		const note = `${number(showing)} of ${count(ports, "port")} with a sign; totals over the range`
		tables.get(name).show(view, columns, worst, note)
		return tables.get(name).element
	}

	/** @param {View} view */
	async function load(view) {
		const [{from, to}, where] = [view.range, filtersOf(view.params, ["switch"])]
		const answer = await view.get("fabric", {from, to, where, limit: WORST})
		const busy = answer.classes.filter(one => one.showing)
		const ports = Math.max(0, ...answer.classes.map(one => one.ports))
		const about = "The worst switch ports by each sign, in turn. Some pauses and ECN marks are normal."
		fill(head, heading("Fabric", about), chips(where))
		fill(
			tiles,
			tile("Switches", number(answer.switches), `${count(ports, "port")} with counters in this range`),
			answer.gpus > 0 && tile("GPUs mapped", number(answer.gpus_mapped), `of ${number(answer.gpus)}, to a switch port`)
		)
		arrange(
			classes,
			busy.map(one => showClass(view, one))
		)
		const calm = answer.classes.filter(one => !one.showing).map(one => one.class ?? "whole ports")
		fill(
			quiet,
			calm.length > 0 && `No sign of trouble in: ${calm.map(n => (isNaN(Number(n)) ? n : `class ${n}`)).join(", ")}.`,
			!ports &&
				"No switch has counters in this range. The server's --switches streams them; fastcol import reads files."
		)

		const found = Object.entries(answer.unmapped).map(([key, gap]) => ({...gap, words: GAPS[key]}))
		const some = row => row.names.slice(0, NAMES_SHOWN).join(", ") + (row.count > NAMES_SHOWN ? ", …" : "")
		gaps.show(
			view,
			[
				textColumn("What", row => row.words[0]),
				numberColumn("Count", "count"),
				longColumn("Which", row => row.names.join(" "), some),
				longColumn("To mend it", row => row.words[1])
			],
			found.filter(row => row.count)
		)
		gaps.element.hidden = !answer.gpus
		const apart = ({ahead_s}) => `${duration(Math.abs(ahead_s))} ${ahead_s > 0 ? "ahead" : "behind"}`
		const columns = [linkColumn("Host", "host", row => hostLink(view, row.host)), textColumn("From the others", apart)]
		clocks.show(view, columns, answer.clocks ?? [])
		clocks.element.hidden = !answer.clocks?.length
	}

	const element = div(head, tiles, classes, quiet, gaps, clocks)
	return {title: "Fabric", element, refresh: 10, load, dates: view => datesOf(view, {})}
}

/** Switches' data may be from an import, and so end long before the rest.
 * @param {View} view */
export async function datesOf(view, where) {
	const {data} = await view.get("fabric", {where, from: 0, to: 1})
	return allDates({now: view.now, status: data ?? view.status}, HOUR)
}

const endLink = (view, {kind, name}) => (name.includes("/") ? link(view.link(kind, {[kind]: name}), name) : name)

function jobsOf(view, {jobs, job_count, between_switches}) {
	if (!jobs.length) return null
	const doubt = h("span", {class: "muted", title: "Routes between switches are not known"}, "perhaps ")
	return [
		between_switches && doubt,
		jobs.slice(0, JOBS_SHOWN).map(job => [link(jobLink(view, job), job.job), " "]),
		job_count > JOBS_SHOWN && muted(`and ${number(job_count - JOBS_SHOWN)} more`)
	]
}

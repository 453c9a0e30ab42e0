import {box, div, fill} from "../lib/dom.js"
import {senderLink, troubleOf} from "../lib/entities.js"
import {duration, quantity} from "../lib/format.js"
import {OWN_DATES} from "../lib/jobs.js"
import {badge, heading, tile} from "../ui/parts.js"
import {Table, durationColumn, linkColumn, longColumn, numberColumn, textColumn, timeColumn} from "../ui/table.js"

export function agentsPage() {
	const head = box("heading")
	const tiles = box("tiles")
	const tiers = new Table("tiers", "Storage")
	const table = new Table("agents", "Senders", {empty: "Nothing has sent data yet.", rows: 25})

	/** @param {View} view */
	async function load(view) {
		const [{senders}, server] = await Promise.all([view.get("senders"), view.get("server")])
		const trouble = row => troubleOf(row, view.now)
		const state = row => trouble(row) ?? row.status?.state
		const shownState = row => state(row) && badge(state(row), trouble(row) ? "fault" : "")
		// A heartbeat leaves out counts that are zero; a sender without one has no counts.
		const spooled = ({status}) => (status?.state ? (status.spooled_bytes ?? 0) : null)
		const lastError = row => row.status?.error ?? row.status?.dcgm_error ?? row.last_error
		const columns = [
			linkColumn("Host", "host", row => senderLink(view, row, OWN_DATES)),
			textColumn("Source", "source"),
			textColumn("State", state, shownState),
			durationColumn("Silent for", row => Math.max(0, Math.round(view.now - row.last_seen))),
			durationColumn("Clock skew", "skew"),
			numberColumn("Spooled", spooled, "B"),
			numberColumn("Dropped", "dropped"),
			numberColumn("Batches refused", "refused"),
			numberColumn("Samples refused", row => row.status?.refused_samples),
			numberColumn("Values rejected", "rejected"),
			longColumn("Last error", lastError)
		]
		const worstFirst = senders.toSorted((a, b) => Number(!trouble(a)) - Number(!trouble(b)))
		table.show(view, columns, worstFirst)

		const stored = Object.entries(server.tiers).map(([name, tier]) => ({name, ...tier}))
		fill(head, heading("Agents", `fastcol ${view.status.version} takes agents at ${server.listen}`))
		fill(
			tiles,
			tile("In trouble", senders.filter(trouble).length, `of ${senders.length} senders`),
			tile("Server CPU", quantity(server.cpu_percent, "%"), `of one core, over ${duration(server.cpu_over_s)}`),
			tile("Server memory", quantity(server.memory_bytes, "B"), `up for ${duration(view.now - server.started)}`),
			storageTiles(server, stored)
		)
		const reach = [
			textColumn("Tier", tier => (tier.name === "cold" ? "1s, cold" : tier.name)),
			timeColumn(view, "Reaches back to", "from"),
			durationColumn("Age", tier => tier.from && view.now - tier.from),
			durationColumn("Kept for", "kept_s"),
			numberColumn("On disk", "file_bytes", "B")
		]
		tiers.show(view, reach, stored, server.lead && "Shared by all servers")
	}

	const element = div(head, tiles, table, tiers)
	return {title: "Agents", element, refresh: 5, load}
}

/** Servers that share a database keep only their own working files in their folders. */
function storageTiles({lead, used_bytes, free_bytes}, tiers) {
	const bytes = n => quantity(n, "B")
	const free = `${bytes(free_bytes)} free`
	if (lead)
		return [
			tile("This server's folder", bytes(used_bytes), free),
			tile("Leading server", lead, "of those that share the data")
		]
	const cold = tiers.find(tier => tier.name === "cold")
	return [
		tile("Disk used", bytes(used_bytes), free),
		cold && tile("Cold folder", bytes(cold.file_bytes), "older days of 1 s data")
	]
}

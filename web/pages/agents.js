import { h } from "../lib/dom.js";
import { hostLink } from "../lib/entities.js";
import { count, duration } from "../lib/format.js";
import { badge, heading } from "../ui/parts.js";
import { Table, linkColumn, numberColumn } from "../ui/table.js";

const LATE_S = 90;
const SKEWED_S = 5;

/** The worst that is wrong with an agent now, in words, if anything is. */
export function troubleOf({ source, last_seen, skew, status }, now) {
	if (source !== "agent") return null;
	if (status?.state === "stopped") return "stopped";
	if (now - last_seen > LATE_S) return "silent";
	if (status?.gpus_failing) return `${count(status.gpus_failing, "GPU")} failing`;
	if (status?.state === "waiting") return "no driver";
	if (status?.spooled_bytes) return "spooling";
	return Math.abs(skew) > SKEWED_S ? "clock is off" : null;
}

export function agentsPage() {
	const table = new Table("agents", "Senders", { empty: "Nothing has sent data yet.", rows: 50 });
	const element = h("div", {}, h("div", { class: "heading" }, heading("Agents")), table.element);

	async function load(view) {
		const { senders } = await view.get("senders");
		const trouble = (row) => troubleOf(row, view.now);
		const state = (row) => trouble(row) ?? row.status?.state;
		const shownState = (row) => state(row) && badge(state(row), trouble(row) ? "fault" : "");
		const seconds = (title, value) => ({
			...numberColumn(title, value, "s"),
			show: (row) => duration(value(row)),
		});
		// A heartbeat leaves out counts that are zero; a sender without one has no counts.
		const reported = (name) => (row) => (row.status?.state ? (row.status[name] ?? 0) : null);
		const ownDates = (row) => hostLink(view, row.host, { from: null, to: null });
		const columns = [
			linkColumn("Host", (row) => row.host, ownDates),
			{ title: "Source", value: (row) => row.source },
			{ title: "State", value: state, show: shownState },
			seconds("Silent for", (row) => Math.max(0, Math.round(view.now - row.last_seen))),
			seconds("Clock skew", (row) => row.skew),
			numberColumn("Spooled", reported("spooled_bytes"), "B"),
			numberColumn("Batches dropped", reported("dropped_batches")),
			numberColumn("Batches refused", (row) => row.refused),
			numberColumn("Values rejected", (row) => row.rejected),
			{ title: "Last error", value: (row) => row.last_error },
		];
		const worstFirst = senders.toSorted((a, b) => !trouble(a) - !trouble(b));
		table.show(view, columns, worstFirst);
	}

	return { title: "Agents", element, refresh: 5, load };
}

import { fill, h } from "../lib/dom.js";
import { hostLink } from "../lib/entities.js";
import { FAULT_NAMES } from "../lib/events.js";
import { count, number, quantity } from "../lib/format.js";
import { OVERVIEW, rowsOf, seriesOf, sum, summary } from "../lib/metrics.js";
import { DAY, HOUR, MINUTE } from "../lib/time.js";
import { eventsIn, showEvents } from "../ui/eventlist.js";
import { HEAT_MAP_LABELS, HeatMap } from "../ui/heatmap.js";
import { Panels, metricPanel } from "../ui/panels.js";
import { Choice, approximate, badge, heading, link, muted, section, tile } from "../ui/parts.js";
import { Table, labelColumns, linkColumn, meanColumns, numberColumn } from "../ui/table.js";
import { troubleOf } from "./agents.js";

// Labels that tell single devices apart, and so make no useful groups.
const IDENTITIES = "uuid gpu serial minor bus_id parent instance profile".split(" ");
// Figures for each GPU cost by GPUs times days, so a large fleet gets the range's last days.
const GPU_DAYS = 25_000;
const UNSPLIT = "-";

export function fleetPage() {
	const attention = h("p", { class: "attention" });
	const tiles = h("div", { class: "tiles" });
	const split = new Choice("Split by", "by");
	const trend = new Panels();
	const others = new Panels();
	const colouring = new Choice("Colour by", "metric");
	const moment = new Choice("Time", "at");
	const map = new HeatMap();
	const mapSection = section("Every GPU", [colouring.element, moment.element], map.element);
	const hosts = new Table("hosts", "Hosts");
	const faults = new Table("faults", "Faults", { empty: "No faults in this range.", rows: 6 });
	const hint = h("span", { class: "muted hint" }, "Drag or click on a chart to zoom in");
	const othersSection = section("More trends", null, others.element);
	mapSection.hidden = othersSection.hidden = true;
	const element = h(
		"div",
		{},
		h("div", { class: "heading" }, heading("Fleet"), attention),
		tiles,
		section("Trend", [hint, split.element], trend.element),
		[mapSection, othersSection, hosts.element, faults.element],
	);

	async function load(view) {
		const labels = view.status.labels.filter((name) => !IDENTITIES.includes(name));
		const by = view.params.by ?? (labels.includes("cluster") ? "cluster" : UNSPLIT);
		split.show([[UNSPLIT, "nothing"], ...labels.map((name) => [name, name])], by);
		const [answer, events] = await Promise.all([
			view.mainSeries({ metric: OVERVIEW, by: by === UNSPLIT ? [] : by }),
			eventsIn(view, { name: FAULT_NAMES }),
		]);
		const present = OVERVIEW.filter((name) => seriesOf(answer, name).length);
		const panels = present.map((name, i) => metricPanel(view, answer, name, { wide: i === 0 }));
		fill(tiles, present.length > 0 && tilesOf(view, answer, events));
		trend.show(view, panels.slice(0, 1), { events: events.events });
		othersSection.hidden = panels.length < 2;
		others.show(view, panels.slice(1));
		showEvents(faults, view, events);
		await Promise.all([loadGpus(view, answer, present), loadAttention(view)]);
	}

	async function loadGpus(view, answer, present) {
		if (!present.length) {
			mapSection.hidden = hosts.element.hidden = true;
			return;
		}
		const metric = present.includes(view.params.metric) ? view.params.metric : present[0];
		const at = view.params.at ?? (view.range.live ? "end" : "range");
		const range = at === "end" ? lastMinute(view.range) : affordable(view, answer);
		const [gpus, byHost] = await Promise.all([
			view.totals(range, { metric, by: HEAT_MAP_LABELS }),
			view.totals(range, { metric: present, by: ["host", "cluster", "rack", "model"] }),
		]);
		const when = `Means, ${view.zone.span(range.from, range.to)}`;
		const options = present.map((name) => [name, view.metrics.get(name).title]);
		const times = { end: view.range.live ? "now" : "end of the range", range: "over the range" };
		colouring.show(options, metric);
		moment.show(Object.entries(times), at);
		const rough = gpus.series.some((series) => series.approximate) && approximate();
		map.show(view, rowsOf(gpus), view.metrics.get(metric), [muted(when), rough]);
		mapSection.hidden = false;
		const rows = rowsOf(byHost);
		const columns = [
			linkColumn(
				"Host",
				(row) => row.labels.host,
				(row) => hostLink(view, row.labels.host),
			),
			...labelColumns(rows, { cluster: "Cluster", rack: "Rack", model: "Model" }),
			numberColumn("GPUs", (row) => row.entities),
			...meanColumns(view, rows, present),
		];
		hosts.show(view, columns, rows, when);
	}

	async function loadAttention(view) {
		const { senders } = await view.get("senders");
		const agents = senders.filter((sender) => sender.source === "agent");
		const troubled = agents.filter((agent) => troubleOf(agent, view.now)).length;
		const state = troubled
			? badge(`${number(troubled)} of ${count(agents.length, "agent")} in trouble`, "fault")
			: badge(`${count(agents.length, "agent")} reporting`, "");
		fill(attention, agents.length > 0 && link(view.link("agents"), state));
	}

	return { title: "Fleet", element, subject: {}, load };
}

const lastMinute = ({ to }) => ({ from: to - MINUTE, to });

/** Long ranges take the trend's edges, which lie on whole rollups and so are cheap and exact. */
function affordable(view, trend) {
	const { from, to } = view.range.to - view.range.from > 6 * HOUR ? trend : view.range;
	const days = Math.ceil(GPU_DAYS / view.status.entities.gpu);
	return { from: Math.max(from, to - days * DAY), to };
}

function tilesOf(view, answer, { events, truncated }) {
	const groups = answer.series.filter((series) => series.metric === OVERVIEW[0]);
	const mean = (name, note) => {
		const { title, unit } = view.metrics.get(name);
		const found = summary(seriesOf(answer, name));
		return tile(title, quantity(found?.mean, unit), found ? note : "not reported");
	};
	const xids = events.filter((event) => event.name === "xid").length;
	return [
		tile("GPUs", number(sum(groups.map((series) => series.entities))), "in this range"),
		mean("gpu_util", "mean"),
		mean("sm_active", "mean, where reported"),
		mean("power", "mean for one GPU"),
		tile("Faults", number(events.length) + (truncated ? "+" : ""), count(xids, "XID")),
	];
}

// One GPU, by its UUID or by its place in a host, or one MIG instance.

import { get } from "../lib/api.js";
import { downloadCsv } from "../lib/csv.js";
import { fill, h } from "../lib/dom.js";
import { MIG_LABELS, gpuLink, gpuName, hostLink, labelsAt, migName } from "../lib/entities.js";
import { Problem } from "../lib/errors.js";
import { quantity, share } from "../lib/format.js";
import { OVERVIEW, metricsOf, rowsOf, seriesOf } from "../lib/metrics.js";
import { eventColumns, eventsIn, showEvents } from "../ui/eventlist.js";
import { Panels, metricPanels, throttlePanel } from "../ui/panels.js";
import { heading, labelFacts, section } from "../ui/parts.js";
import {
	Table,
	csvRows,
	labelColumns,
	linkColumn,
	meanColumns,
	numberColumn,
	timeColumn,
} from "../ui/table.js";

const MOST_EVENTS = 10_000;
const OWN_DATES = { from: null, to: null };

export function gpuPage({ uuid, host, gpu }) {
	if (!uuid && !(host && gpu)) throw new Problem("The address names no GPU.");
	return devicePage("gpu", uuid ? { uuid } : { host, gpu });
}

export function migPage({ uuid }) {
	if (!uuid) throw new Problem("The address names no MIG instance.");
	return devicePage("mig", { uuid });
}

function devicePage(kind, where) {
	const head = h("div", { class: "heading" });
	const identity = h("div");
	const panels = new Panels();
	const instances = new Table("instances", "MIG instances");
	const history = h("button", { type: "button" }, "Download whole history");
	const events = new Table("events", "Events", {
		empty: "No events in this range.",
		tools: history,
	});
	const figures = new Table("metrics", "Figures", { rows: 100 });
	const cards = new Table("cards", "Cards that have held this slot");
	const element = h(
		"div",
		{},
		[head, identity, instances.element],
		section("Metrics", null, panels.element),
		[events.element, figures.element, cards.element],
	);
	const title = where.uuid ?? `${where.host} ${gpuName(where)}`;

	/** Events are filed under a UUID, or under an index where none is known. */
	async function ownEvents(ask, spans) {
		if (where.uuid) return ask({ entity: where.uuid });
		const own = new Set([Number(where.gpu), ...spans.map((span) => span.labels.uuid)]);
		const answer = await ask({ host: where.host });
		return { ...answer, events: answer.events.filter((event) => own.has(event.entity)) };
	}

	async function load(view) {
		const metric = metricsOf(view, kind);
		const [answer, { entities: spans }] = await Promise.all([
			view.mainSeries({ metric, kind, where }),
			view.get("entities", { kind, where }),
		]);
		const labels = labelsAt(spans, view.range);
		if (!labels) throw new Problem(`The server knows nothing of ${title}.`);
		const happened = await ownEvents((filter) => eventsIn(view, filter), spans);
		fill(head, headingOf(view, kind, labels));
		fill(identity, labelFacts(labels));
		const shading = seriesOf(answer, "throttle")[0]?.mean;
		const charts = [throttlePanel(answer), ...metricPanels(view, answer)];
		panels.show(view, charts, { events: happened.events, shading });
		showEvents(events, view, happened);
		history.onclick = () => saveHistory(view, spans, labels);
		await Promise.all([
			loadFigures(view, answer, metric),
			kind === "gpu" && loadInstances(view, answer, labels),
			kind === "gpu" && loadCards(view, labels),
		]);
	}

	async function saveHistory(view, spans, { uuid, serial, model }) {
		// Not through the view, whose requests end when it is refreshed.
		const ask = (filter) => get("events", { ...filter, limit: MOST_EVENTS });
		const card = Object.entries({ Serial: serial, Model: model });
		const known = (value) => (event) => (event.entity === uuid ? value : null);
		const columns = card.map(([title, value]) => ({ title, value: known(value) }));
		const all = await ownEvents(ask, spans);
		downloadCsv(view, `events-${title}`, csvRows([...eventColumns(view), ...columns], all.events));
	}

	async function loadFigures(view, range, metric) {
		const [row] = rowsOf(await view.totals(range, { metric, kind, where }));
		const rows = Object.entries(row?.values ?? {}).map(([name, values]) => ({
			...view.metrics.get(name),
			...values,
		}));
		figures.show(view, FIGURE_COLUMNS, rows, view.zone.span(range.from, range.to));
	}

	async function loadInstances(view, range, { uuid }) {
		if (!uuid || !view.status.entities.mig) return;
		const params = { metric: OVERVIEW, kind: "mig", where: { parent: uuid }, by: MIG_LABELS };
		const rows = rowsOf(await view.totals(range, params));
		const href = (row) => view.link("mig", { uuid: row.labels.uuid });
		const name = linkColumn("Instance", (row) => migName(row.labels), href);
		instances.show(
			view,
			[name, ...meanColumns(view, rows, OVERVIEW)],
			rows,
			"Means over the range",
		);
		instances.element.hidden = !rows.length;
	}

	async function loadCards(view, { host, gpu }) {
		if (gpu == null) return;
		const { entities } = await view.get("entities", { where: { host, gpu } });
		const rows = [...Map.groupBy(entities, (span) => span.labels.uuid).values()].map((spans) => ({
			...spans.at(-1),
			from: spans[0].from,
		}));
		const dates = ({ labels, from, to }) =>
			gpuLink(view, labels, labels.uuid ? OWN_DATES : { from, to });
		const columns = [
			linkColumn("UUID", (row) => row.labels.uuid ?? "not known", dates),
			...labelColumns(rows, { serial: "Serial", model: "Model" }),
			timeColumn(view, "From", (row) => row.from),
			timeColumn(view, "To", (row) => row.to),
		];
		cards.show(view, columns, rows);
		cards.element.hidden = rows.length < 2;
	}

	return { title, element, subject: { where, kind }, load };
}

function headingOf(view, kind, labels) {
	const trail = [
		[view.link(""), "Fleet"],
		[hostLink(view, labels.host), labels.host],
	];
	if (kind === "gpu") return heading(gpuName(labels), labels.model, trail);
	const parent = { ...labels, uuid: labels.parent };
	return heading(migName(labels), labels.model, [
		...trail,
		[gpuLink(view, parent), gpuName(parent)],
	]);
}

/** A column that only one type of metric has, in each row's own unit. */
function figure(title, type, field) {
	const value = (row) => (row.type === type ? row[field] : null);
	const mark = (row) => (row.approximate && value(row) != null ? "≈ " : "");
	return { title, value, numeric: true, show: (row) => mark(row) + quantity(value(row), row.unit) };
}

const FIGURE_COLUMNS = [
	{ title: "Metric", value: (row) => row.title },
	{ title: "Name", value: (row) => row.name },
	{ title: "Kind", value: (row) => row.type },
	{ title: "Unit", value: (row) => row.unit },
	figure("Mean", "gauge", "mean"),
	figure("Min", "gauge", "min"),
	figure("Max", "gauge", "max"),
	figure("Increase", "counter", "increase"),
	figure("Last reading", "counter", "last"),
	{ ...numberColumn("Coverage", (row) => row.coverage), show: (row) => share(row.coverage) },
];

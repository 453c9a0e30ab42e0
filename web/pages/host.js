import { fill, h } from "../lib/dom.js";
import { MIG_LABELS, gpuLink, gpuName, labelsAt, migName } from "../lib/entities.js";
import { Problem } from "../lib/errors.js";
import { OVERVIEW, metricsOf, rowsOf, seriesOf } from "../lib/metrics.js";
import { eventsIn, showEvents } from "../ui/eventlist.js";
import { Panels, heatPanel, metricPanel, metricPanels, throttlePanel } from "../ui/panels.js";
import { Choice, heading, labelFacts, section } from "../ui/parts.js";
import { Table, labelColumns, meanColumns } from "../ui/table.js";

const HOST_METRICS = ["cpu_util", "host_mem_used"];

export function hostPage({ host }) {
	if (!host) throw new Problem("The address names no host.");
	const where = { host };
	const head = h("div", { class: "heading" });
	const colouring = new Choice("Colour by", "metric");
	const lanes = new Panels();
	const gpus = new Table("gpus", "GPUs", { rows: 64 });
	const panels = new Panels();
	const events = new Table("events", "Events", { empty: "No events in this range." });
	const identity = h("div");
	const element = h(
		"div",
		{},
		head,
		section("Activity", colouring.element, lanes.element),
		gpus.element,
		section("All GPUs together, and the host", null, panels.element),
		[events.element, identity],
	);

	async function load(view) {
		const [together, apart, own, happened, spans] = await Promise.all([
			view.mainSeries({ metric: metricsOf(view, "gpu"), where }),
			view.series({ metric: OVERVIEW, where, by: ["gpu", "uuid"] }),
			view.series({ metric: HOST_METRICS, where }),
			eventsIn(view, { host }),
			view.get("entities", { kind: "host", where }),
		]);
		const labels = labelsAt(spans.entities, view.range);
		const site = [labels?.cluster, labels?.rack].filter(Boolean).join(" · ");
		fill(head, heading(host, site, [[view.link(""), "Fleet"]]));
		fill(
			identity,
			Object.keys(labels ?? {}).length > 1 && section("Labels", null, labelFacts(labels)),
		);

		const present = OVERVIEW.filter((name) => seriesOf(apart, name).length);
		const chosen = present.includes(view.params.metric) ? view.params.metric : present[0];
		const options = present.map((name) => [name, view.metrics.get(name).title]);
		colouring.show(options, chosen);
		colouring.element.hidden = !chosen;
		const lane = (gpu) => ({ name: gpuName(gpu), href: gpuLink(view, { ...gpu, host }) });
		const marks = { events: happened.events };
		const heat = chosen && heatPanel(view, apart, chosen, lane);
		lanes.show(view, [heat, throttlePanel(together)], marks);

		const shading = seriesOf(together, "throttle")[0]?.mean;
		const charts = [
			...metricPanels(view, together).map((panel) => ({ ...panel, shading })),
			...HOST_METRICS.map((name) => metricPanel(view, own, name)),
		];
		panels.show(view, charts, marks);
		showEvents(events, view, happened);
		await loadGpus(view, together);
	}

	async function loadGpus(view, range) {
		const [whole, parts] = await Promise.all([
			view.totals(range, { metric: OVERVIEW, where, by: ["gpu", "uuid", "model"] }),
			view.status.entities.mig
				? view.totals(range, { metric: OVERVIEW, where, kind: "mig", by: MIG_LABELS })
				: { series: [] },
		]);
		const instances = Map.groupBy(rowsOf(parts), (row) => row.labels.parent);
		const rows = rowsOf(whole).map((row) => ({ ...row, children: instances.get(row.labels.uuid) }));
		const name = ({ labels }) => (labels.parent ? migName(labels) : gpuName(labels));
		const show = (row) => {
			const { parent, uuid, gpu } = row.labels;
			const href = parent ? view.link("mig", { uuid }) : gpuLink(view, { uuid, host, gpu });
			return h("a", { href, class: parent && "child" }, name(row));
		};
		const columns = [
			{ title: "GPU", value: name, show },
			...meanColumns(view, rows, OVERVIEW),
			...labelColumns(rows, { model: "Model", uuid: "UUID" }),
		];
		gpus.show(view, columns, rows, "Means over the range");
	}

	return { title: host, element, subject: { where }, load };
}

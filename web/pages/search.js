import { h } from "../lib/dom.js";
import { gpuLink, gpuName, hostLink } from "../lib/entities.js";
import { heading } from "../ui/parts.js";
import { Table, labelColumns, linkColumn } from "../ui/table.js";

export function searchPage({ q = "" }) {
	const hosts = new Table("hosts", "Hosts", { empty: "No host matches." });
	const gpus = new Table("gpus", "GPUs", { empty: "No GPU matches." });
	const head = h("div", { class: "heading" }, heading("Search", q));
	const has = (text) => text?.toLowerCase().includes(q.toLowerCase());
	const latest = (spans, key) => [...new Map(spans.map((one) => [key(one.labels), one])).values()];

	async function load(view) {
		const [{ entities: devices }, { entities: machines }] = await Promise.all(
			["gpu", "host"].map((kind) => view.get("entities", { kind })),
		);
		const named = [...devices, ...machines].filter((span) => has(span.labels.host));
		const hostRows = latest(named, (labels) => labels.host);
		const host = linkColumn(
			"Host",
			(row) => row.labels.host,
			(row) => hostLink(view, row.labels.host),
		);
		const site = labelColumns(hostRows, { cluster: "Cluster", rack: "Rack" });
		hosts.show(view, [host, ...site], hostRows);

		const found = devices.filter(({ labels: l }) => [l.host, l.uuid, l.serial, l.model].some(has));
		const gpuRows = latest(found, (labels) => labels.uuid ?? `${labels.gpu} ${labels.host}`);
		const gpu = linkColumn(
			"GPU",
			(row) => gpuName(row.labels),
			(row) => gpuLink(view, row.labels),
		);
		const card = labelColumns(gpuRows, { model: "Model", uuid: "UUID", serial: "Serial" });
		gpus.show(view, [gpu, host, ...card], gpuRows);
	}

	return { title: "Search", element: h("div", {}, head, hosts.element, gpus.element), load };
}

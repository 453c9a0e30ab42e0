// Every GPU as a cell, by rack and host. Cells are links, so they work as links do anywhere.

import { fill, h } from "../lib/dom.js";
import { gpuLink, gpuName, hostLink } from "../lib/entities.js";
import { quantity } from "../lib/format.js";
import { heatScale } from "./parts.js";
import { heatTop } from "./plots.js";
import { heatLevel } from "./theme.js";

const FIGURES_UP_TO = 64; // cells have room for their value
const NAMES_UP_TO = 1024; // hosts have room for their name

export const HEAT_MAP_LABELS = ["cluster", "rack", "host", "gpu", "uuid"];

export class HeatMap {
	#racks = h("div", { onkeydown: (event) => this.#press(event) });
	#legend = h("div", { class: "legend" });
	element = h("div", { class: "card heatmap" }, this.#racks, this.#legend);

	/** `rows` are as from `rowsOf`, grouped by HEAT_MAP_LABELS. */
	show(view, rows, { name, unit }, note) {
		const valueOf = (row) => row.values[name]?.mean;
		const top = heatTop(rows.map(valueOf).filter(Boolean), unit);
		const size = rows.length <= FIGURES_UP_TO ? "few" : rows.length <= NAMES_UP_TO ? "" : "many";

		const cell = (row) => {
			const [value, { labels }] = [valueOf(row), row];
			const reading = value == null ? "no data" : quantity(value, unit);
			const attributes = {
				class: `cell ${value == null ? "missing" : `heat${heatLevel(value / top)}`}`,
				href: gpuLink(view, labels),
				title: `${labels.host} ${gpuName(labels)}: ${reading}`,
				tabindex: row === rows[0] ? 0 : -1, // one stop for Tab; the arrow keys do the rest
			};
			const figure =
				size === "few" && value != null && Math.round(unit === "MiB" ? value / 1024 : value);
			return h("a", { ...attributes, "aria-label": attributes.title }, figure);
		};
		const host = ([name, gpus]) => {
			const named = { class: "name", href: hostLink(view, name), title: name, tabindex: -1 };
			const cells = h("div", { class: "cells" }, gpus.map(cell));
			return h("div", { class: "host" }, size !== "many" && h("a", named, name), cells);
		};
		const rack = ([title, gpus]) => {
			const hosts = [...Map.groupBy(gpus, (row) => row.labels.host)];
			return h("div", { class: "rack" }, title && h("h3", { title }, title), hosts.map(host));
		};
		const rackOf = ({ labels }) => [labels.cluster, labels.rack].filter(Boolean).join(" · ");
		this.#racks.className = `racks ${size}`;
		fill(this.#racks, [...Map.groupBy(rows, rackOf)].map(rack));
		fill(this.#legend, heatScale(top, unit), note);
	}

	#press(event) {
		const [across, down] =
			{ ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ??
			[];
		if (across === undefined || event.altKey || event.metaKey) return;
		event.preventDefault();
		const hosts = [...this.#racks.querySelectorAll(".host")];
		const host = event.target.closest(".host");
		const place = [...host.querySelectorAll("a")].indexOf(event.target);
		const links = (hosts[hosts.indexOf(host) + down] ?? host).querySelectorAll("a");
		links[Math.max(0, Math.min(links.length - 1, place + across))].focus();
	}
}

// What an install with no data shows.

import { h } from "../lib/dom.js";

function step(title, text, command) {
	const code = h("pre", {}, h("code", {}, command));
	return h("div", { class: "card" }, h("h2", {}, title), h("p", { class: "muted" }, text), code);
}

export function welcomePage() {
	const element = h(
		"div",
		{ class: "welcome" },
		h("h1", {}, "No data yet"),
		h("p", { class: "muted" }, "The server is running. This page changes when data arrives."),
		step(
			"Connect the first agent",
			"Run this on a host with GPUs; it needs no privileges. The port is that of the server's " +
				"--listen, which must be open to the host: --listen 0.0.0.0:7470, for example.",
			`fastcol agent --server ${location.hostname}:7470`,
		),
		step(
			"Or import a log",
			"From nvidia-smi --query-gpu, nvidia-smi dmon or dcgmi dmon, or a CSV file.",
			`fastcol import gpus.csv --url ${new URL(".", location).href.replace(/\/$/, "")}`,
		),
		step(
			"If a host does not show up",
			"This says what it lacks, and how to mend it.",
			"fastcol doctor",
		),
	);
	return { title: "No data yet", element, refresh: 2, load() {} };
}

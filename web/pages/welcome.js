// What an install with no data shows.

import {box, fill, h} from "../lib/dom.js"

function step(title, text, command) {
	const code = h("pre", {}, h("code", {}, command))
	return box("card", h("h2", {}, title), h("p", {class: "muted"}, text), code)
}

export function welcomePage() {
	const element = box("welcome")

	/** @param {View} view */
	async function load(view) {
		const title = h("h1", {}, "No GPU data yet")
		if (view.status.private)
			return fill(element, title, h("p", {}, "This page changes once a job of yours has held a GPU."))
		const [, host, port] = (await view.get("server")).listen.match(/^(.*):(\d+)$/)
		const local = /^(127\.|\[?::1|localhost)/.test(host)
		const everywhere = /^(0\.0\.0\.0|\[?::\]?)$/.test(host)
		fill(
			element,
			title,
			h("p", {class: "muted"}, "The server is running. This page changes when data arrives."),
			step(
				"Connect the first agent",
				[
					"Run this on a host with GPUs; it needs no privileges.",
					local && ` For other hosts, start the server with --listen 0.0.0.0:${port}.`,
					" Other hosts and accounts need --token-file, with a token from fastcol token create --role ingest."
				],
				`fastcol agent --server ${everywhere ? location.hostname : host}:${port}`
			),
			step(
				"Or import a log",
				"From nvidia-smi --query-gpu, nvidia-smi dmon or dcgmi dmon, or a CSV file.",
				`fastcol import gpus.csv --url ${new URL(".", location.href).href.replace(/\/$/, "")}`
			),
			step("If a host does not show up", "This says what it lacks, and how to mend it.", "fastcol doctor")
		)
	}
	return {title: "No GPU data yet", element, refresh: 2, timeless: true, load}
}

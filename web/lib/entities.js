// How GPUs and MIG instances are named and linked to, and how agents are doing.

const LATE_S = 90
const SKEWED_S = 5

export const LABEL_TITLES = new Map(
	Object.entries({
		cluster: "Cluster",
		rack: "Rack",
		host: "Host",
		gpu: "Index",
		model: "Model",
		uuid: "UUID",
		serial: "Serial",
		bus_id: "Bus id",
		minor: "Minor number",
		driver: "Driver",
		parent: "Parent GPU",
		instance: "Instance",
		profile: "Profile"
	})
)

export const MIG_LABELS = ["parent", "instance", "profile", "uuid"]

export const gpuName = ({gpu, uuid}) => (gpu == null ? uuid : `GPU ${gpu}`)

export const migName = ({instance, profile}) => `MIG ${instance ?? ""} ${profile ?? ""}`.trim()

/** A GPU is its UUID. One that has none is its place: a host and an index. */
export const gpuLink = (view, {uuid = undefined, host = undefined, gpu = undefined}, params = {}) =>
	view.link("gpu", {...(uuid ? {uuid} : {host, gpu}), ...params})

export const hostLink = (view, host, params = {}) => view.link("host", {host, ...params})

export const senderLink = (view, {host, status}, params) =>
	status?.switch ? view.link("fabric", {switch: host, ...params}) : hostLink(view, host, params)

/** The worst that is wrong with an agent now, in words, if anything is. */
export function troubleOf({source, last_seen, skew, status, dropped}, now) {
	// A target that is no longer scraped stops saying so.
	if (status?.state === "down" && now - last_seen < LATE_S + 2 * status.interval_s) return "scrape failing"
	if (source !== "agent" && !status?.switch) return null
	if (status?.state === "stopped") return "stopped"
	if (now - last_seen > LATE_S) return "silent"
	if (status?.switch && status.state !== "streaming") return status.state
	if (status?.gpus_failing) return "GPU failing"
	if (status?.state === "waiting") return "no driver"
	if (status?.dcgm_error) return "no DCGM"
	if (status?.spooled_bytes) return "spooling"
	if (Math.abs(skew) > SKEWED_S) return "clock is off"
	return dropped ? "dropped data" : null
}

/** The labels of the span that holds at a range's end, or else of the nearest. */
export function labelsAt(spans, {to}) {
	const ordered = spans.toSorted((a, b) => a.from - b.from)
	return (ordered.findLast(span => span.from < to) ?? ordered[0])?.labels
}

// How GPUs and MIG instances are named and linked to, from their labels.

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
		profile: "Profile",
	}),
);

export const MIG_LABELS = ["parent", "instance", "profile", "uuid"];

export const gpuName = ({ gpu, uuid }) => (gpu == null ? uuid : `GPU ${gpu}`);

export const migName = ({ instance, profile }) => `MIG ${instance ?? ""} ${profile ?? ""}`.trim();

/** A GPU is its UUID. One that has none is its place: a host and an index. */
export const gpuLink = (view, { uuid, host, gpu }, params = {}) =>
	view.link("gpu", { ...(uuid ? { uuid } : { host, gpu }), ...params });

export const hostLink = (view, host, params = {}) => view.link("host", { host, ...params });

/** The labels of the span that holds at a range's end, or else of the nearest. */
export function labelsAt(spans, { to }) {
	const ordered = spans.toSorted((a, b) => a.from - b.from);
	return (ordered.findLast((span) => span.from < to) ?? ordered[0])?.labels;
}

// What the dashboard knows about metrics beyond the server's table, and how to read a series.

/** SM activity and utilisation measure different things: neither ever stands in for the other. */
export const OVERVIEW = ["gpu_util", "sm_active", "mem_used", "power", "temp"]

/** The names of a kind of entity's metrics, the overview's first. Custom ones are not among them. */
export function metricsOf(view, kind) {
	const all = [...view.metrics.values()].filter(metric => metric.id !== null && metric.kinds.includes(kind))
	return [...new Set([...OVERVIEW, ...all.map(metric => metric.name)])]
}

/** @type {[number, string][]} */
const SLOWDOWNS = [
	[0x04, "power cap"],
	[0x08, "hardware slowdown"],
	[0x20, "software thermal"],
	[0x40, "hardware thermal"],
	[0x80, "power brake"]
]

export const slowdowns = mask => SLOWDOWNS.filter(([bit]) => mask & bit).map(([, name]) => name)

export const hasData = series => series.seconds.some(Boolean)

export const seriesOf = (answer, metric) => answer.series.filter(series => series.metric === metric && hasData(series))

/** An answer of totals as one row for each group: `labels`, and `values` by metric. */
export function rowsOf(answer) {
	const rows = new Map()
	for (const series of answer.series) {
		const {labels, entities, approximate} = series
		const key = JSON.stringify(labels)
		if (!rows.has(key)) rows.set(key, {labels, entities, values: Object.create(null)})
		if (!hasData(series)) continue
		const columns = Object.entries(series).filter(([, column]) => Array.isArray(column))
		const figures = Object.fromEntries(columns.map(([name, [value]]) => [name, value]))
		rows.get(key).values[series.metric] = {...figures, approximate}
	}
	return [...rows.values()]
}

// What the dashboard knows about metrics beyond the server's table, and how to read a series.

/** SM activity and utilisation measure different things: neither ever stands in for the other. */
export const OVERVIEW = ["gpu_util", "sm_active", "mem_used", "power", "temp"]

/** The names of a kind of entity's metrics, the overview's first. Custom ones are not among them. */
export function metricsOf(view, kind) {
	const all = [...view.metrics.values()].filter(metric => metric.id !== null && metric.kinds.includes(kind))
	return [...new Set([...OVERVIEW, ...all.map(metric => metric.name)])]
}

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

export const sum = values => values.reduce((total, value) => total + value, 0)

/** The figures of several series over all their buckets. Null where there is no data. */
export function summary(serieses) {
	let [seconds, total, min, max] = [0, 0, Infinity, -Infinity]
	for (const series of serieses) {
		series.seconds.forEach((covered, i) => {
			if (!covered) return
			seconds += covered
			total += series.mean[i] * covered
			min = Math.min(min, series.min[i])
			max = Math.max(max, series.max[i])
		})
	}
	return seconds ? {mean: total / seconds, min, max, total} : null
}

/** Roughly the share of the expected data that series have: buckets count alike. */
export function coverage(serieses) {
	let [covered, expected] = [0, 0]
	for (const series of serieses) {
		const known = series.coverage.filter(part => part != null)
		covered += sum(known) * series.entities
		expected += known.length * series.entities
	}
	return expected ? covered / expected : null
}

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

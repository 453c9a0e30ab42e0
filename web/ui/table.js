// A table that sorts, filters and downloads. Its order and filter are kept in the URL.
//
// A column has a `title` and `value(row)`, which sorts, filters and goes into the CSV. It may have
// `show(row)` for the page, `csv(row)`, a `unit` for the CSV's header, `numeric`,
// `wraps` and `csvOnly`.
// A row's `children` stay beneath it.

import {downloadCsv} from "../lib/csv.js"
import {box, fill, h} from "../lib/dom.js"
import {hostLink} from "../lib/entities.js"
import {NONE, duration, natural, number, quantity} from "../lib/format.js"
import {current, remember} from "../lib/route.js"
import {link, section} from "./parts.js"

const FIRST_ROWS = 12
const MORE_ROWS = 200

export class Table {
	#body = box("scroller")
	#more = h("button", {type: "button", class: "more", hidden: true})
	#note = h("span", {class: "muted"})
	#data = null

	/** `name` is the download's, and the prefix of the table's parameters in the URL. */
	constructor(name, title, {empty = "None in this range.", tools = null, rows = FIRST_ROWS} = {}) {
		this.name = name
		this.empty = empty
		this.limit = rows
		const oninput = () => this.#set("filter", this.filter.value)
		const labelled = {placeholder: "Filter", "aria-label": `Filter ${name}`}
		this.filter = h("input", {type: "search", ...labelled, oninput})
		this.download = h("button", {type: "button", onclick: () => this.#save()}, "CSV")
		this.#more.addEventListener("click", () => {
			this.limit += MORE_ROWS
			this.#update()
		})
		const card = box("card table", this.#body, this.#more)
		this.element = section(title, [this.#note, tools, this.filter, this.download], card)
		this.element.hidden = true
	}

	/**
	 * `remote` is for rows that the server sorts and cuts to `limit`: it says whether there are
	 * `more`, and its `all()` fetches them. Then only columns with a `key` can be sorted by.
	 */
	show(view, columns, rows, note = null, remote = null) {
		this.#data = {view, columns: columns.filter(Boolean), rows, remote}
		this.element.hidden = false
		this.filter.value = this.#get("filter")
		this.filter.hidden = Boolean(remote) || (rows.length <= FIRST_ROWS && !this.filter.value)
		this.download.hidden = !rows.length
		fill(this.#note, note)
		this.#draw()
	}

	#get(setting) {
		return current().params[`${this.name}.${setting}`] ?? ""
	}

	#set(setting, value) {
		remember({[`${this.name}.${setting}`]: value})
		this.#update()
	}

	#update() {
		if (this.#data.remote) dispatchEvent(new Event("reload"))
		else this.#draw()
	}

	/** The order to ask the server for. */
	orderKey(columns) {
		const {by, down} = this.#order(columns)
		return by?.key && (down ? "-" : "") + by.key
	}

	#order(columns = this.#data.columns) {
		const [, minus, title] = this.#get("sort").match(/^(-?)(.*)$/s)
		return {by: columns.find(column => column.title === title), down: minus === "-"}
	}

	#rows() {
		const {columns, rows, remote} = this.#data
		if (remote) return rows
		const wanted = this.#get("filter").toLowerCase()
		const family = row => [row, ...(row.children ?? [])]
		const matches = row => columns.some(c => !c.numeric && `${c.value(row) ?? ""}`.toLowerCase().includes(wanted))
		const found = rows.filter(row => !wanted || family(row).some(matches))
		const {by, down} = this.#order()
		if (by) found.sort((a, b) => compare(by.value(a), by.value(b), down ? -1 : 1))
		return found.flatMap(family)
	}

	#draw() {
		const columns = this.#data.columns.filter(column => !column.csvOnly)
		const rows = this.#rows()
		const cell = (column, row) => {
			const content = column.show ? column.show(row) : column.value(row)
			return h("td", {class: column.numeric ? "numeric" : column.wraps && "wraps"}, content ?? NONE)
		}
		const across = make => h("tr", {}, columns.map(make))
		const line = row => across(column => cell(column, row))
		const head = h("thead", {}, across(this.#header.bind(this)))
		fill(
			this.#body,
			rows.length
				? h("table", {}, head, h("tbody", {}, rows.slice(0, this.limit).map(line)))
				: h("p", {class: "empty"}, this.#data.rows.length ? "No row matches." : this.empty)
		)
		const left = rows.length - this.limit
		this.#more.hidden = left <= 0 && !this.#data.remote?.more
		fill(this.#more, "Show more", left > 0 && ` (${number(left)} left)`)
	}

	#header({title, numeric, key}) {
		const {by, down} = this.#order()
		const sorted = by?.title === title
		const onclick = () => this.#set("sort", ((sorted ? !down : numeric) ? "-" : "") + title)
		const order = sorted && (down ? "descending" : "ascending")
		const disabled = Boolean(this.#data.remote) && !key
		const attributes = {scope: "col", class: numeric && "numeric", "aria-sort": order}
		return h("th", attributes, h("button", {type: "button", onclick, disabled}, title))
	}

	async #save() {
		const {view, columns, remote} = this.#data
		downloadCsv(view, this.name, csvRows(columns, remote ? await remote.all() : this.#rows()))
	}
}

/** Missing values go last in either direction. */
function compare(a, b, sign) {
	if (a == null || b == null) return Number(a == null) - Number(b == null)
	return sign * (typeof a === "number" ? a - b : natural(a, b))
}

export function csvRows(columns, rows) {
	return [
		columns.map(({title, unit}) => (unit ? `${title} (${unit})` : title)),
		...rows.map(row => columns.map(column => (column.csv ?? column.value)(row)))
	]
}

/** Columns take their value as a function of the row, or as the name of one of its fields. */
const field = value => (value.call ? value : row => row[value])

export const textColumn = (title, value, show) => ({title, value: field(value), show})

/** Text that goes on over several lines. */
export const longColumn = (...args) => ({...textColumn(...args), wraps: true})

export function linkColumn(title, value, href) {
	value = field(value)
	return {title, value, show: row => (value(row) == null ? null : link(href(row), value(row)))}
}

export const hostColumn = (view, params) =>
	linkColumn(
		"Host",
		row => (row.labels ?? row).host,
		row => hostLink(view, (row.labels ?? row).host, params)
	)

export function numberColumn(title, value, unit = "", write = n => quantity(n, unit)) {
	value = field(value)
	return {title, value, unit, numeric: true, show: row => write(value(row))}
}

/** For shares from 0 to 1. */
export const percentColumn = (title, name) => numberColumn(title, row => row[name] && 100 * row[name], "%")

export const durationColumn = (title, value) => numberColumn(title, value, "s", duration)

export function timeColumn(view, title, value, href = null) {
	value = field(value)
	const written = write => row => (value(row) == null ? null : write(value(row), row))
	const text = time => view.zone.moment(time)
	return {
		title,
		value,
		show: written((time, row) => (href ? link(href(row), text(time)) : text(time))),
		csv: written(time => new Date(time * 1000).toISOString().replace(".000", ""))
	}
}

/** A column for each of the labels that some row has. */
export function labelColumns(rows, titles) {
	return Object.entries(titles)
		.filter(([name]) => rows.some(row => row.labels[name]))
		.map(([name, title]) => ({title, value: row => row.labels[name]}))
}

/** A column of means for each of the metrics that some row has. Rows are as from `rowsOf`. */
export function meanColumns(view, rows, names) {
	const everyRow = rows.flatMap(row => [row, ...(row.children ?? [])])
	return names
		.filter(name => everyRow.some(row => row.values[name]))
		.map(name => {
			const {title, unit} = view.metrics.get(name)
			const column = numberColumn(title, row => row.values[name]?.mean, unit)
			const mark = row => (row.values[name]?.approximate ? "≈ " : "")
			return {...column, show: row => mark(row) + column.show(row)}
		})
}

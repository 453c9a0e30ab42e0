import {h} from "./dom.js"

// Cells are written as the server's outputs/csv_text.py writes them, which gives the reasons.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\p{Cs}]|\r(?!\n)/gu
const FORMULA = /^(?=[\t\r]|\s*[=+\-@])|(?<=[;\t\n])(?=[ "]*[=+\-@])/g

function speltOut(control) {
	const hex = control.charCodeAt(0).toString(16).padStart(2, "0")
	return control === "\r" ? "\\r" : `\\${hex.length > 2 ? "u" : "x"}${hex}`
}

function cell(value) {
	if (value == null || typeof value === "number") return value ?? ""
	const text = String(value).replace(CONTROLS, speltOut).replace(FORMULA, "'")
	return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text
}

export const csvLine = row => row.map(cell).join(",")

/** Saves rows as a file. Simulated data says so in the file's name.
 * @param {View} view */
export function downloadCsv(view, name, rows) {
	const text = rows.map(row => `${csvLine(row)}\r\n`).join("")
	const address = URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}))
	const download = `${view.status.simulated ? "simulated-" : ""}${name}.csv`
	h("a", {href: address, download}).click()
	URL.revokeObjectURL(address)
}

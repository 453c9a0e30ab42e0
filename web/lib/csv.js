import {h} from "./dom.js"

function cell(value) {
	if (typeof value !== "string") return value ?? ""
	// A spreadsheet would run text that starts like a formula.
	const text = /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value
	return `"${text.replaceAll('"', '""')}"`
}

/** Saves rows as a file. Simulated data says so in the file's name. */
export function downloadCsv(view, name, rows) {
	const text = rows.map(row => `${row.map(cell).join(",")}\r\n`).join("")
	const address = URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}))
	const download = `${view.status.simulated ? "simulated-" : ""}${name}.csv`
	h("a", {href: address, download}).click()
	URL.revokeObjectURL(address)
}

// Slurm's short form for many hosts, as in gpu[01-04,9],login1.

import {Problem} from "./route.js"

const MOST = 65536

export function expandHosts(text) {
	const wrong = () => new Problem(`'${text}' is not a list of hosts, as node[001-064] is.`)
	const pattern = /(?:[\w.-]|\[[^[\]]*\])+/g
	if (/[^\s,]/.test(text.replace(pattern, ""))) throw wrong()
	const numbers = range => {
		const [, first, last = first] = range.trim().match(/^(\d+)(?:-(\d+))?$/) ?? []
		const length = last - first + 1
		if (!(length > 0 && length <= MOST)) throw wrong()
		return Array.from({length}, (_, i) => String(Number(first) + i).padStart(first.length, "0"))
	}
	const grow = (names, piece, i) => {
		const ends = i % 2 ? piece.split(",").flatMap(numbers) : [piece]
		if (names.length * ends.length > MOST) throw wrong()
		return names.flatMap(name => ends.map(end => name + end))
	}
	return (text.match(pattern) ?? []).flatMap(host => host.split(/[[\]]/).reduce(grow, [""]))
}

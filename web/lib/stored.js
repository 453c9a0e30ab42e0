// What this browser remembers. It may forbid storage, and then remembers until the page is left.

const kept = new Map();

export function recall(name) {
	try {
		return localStorage.getItem(`fastcol-${name}`);
	} catch {
		return kept.get(name);
	}
}

export function keep(name, value) {
	try {
		localStorage.setItem(`fastcol-${name}`, value);
	} catch {
		kept.set(name, value);
	}
}

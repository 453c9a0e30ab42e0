// What this browser remembers, unless it forbids storage.

function stored(use) {
	try {
		return use(localStorage)
	} catch {
		return null
	}
}

export const recall = name => stored(storage => storage.getItem(`fastcol-${name}`))

export const keep = (name, value) => stored(storage => storage.setItem(`fastcol-${name}`, value))

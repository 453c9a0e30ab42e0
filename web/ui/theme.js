// Light or dark: the system's choice, until the user makes another.

import {keep, recall} from "../lib/stored.js"

const root = document.documentElement

export function startTheme(button) {
	const system = matchMedia("(prefers-color-scheme: dark)")
	const apply = theme => {
		root.dataset.theme = theme ?? (system.matches ? "dark" : "light")
		button.textContent = root.dataset.theme === "dark" ? "Light" : "Dark"
		button.ariaLabel = `${button.textContent} theme`
		dispatchEvent(new Event("themechange"))
	}
	button.addEventListener("click", () => {
		apply(root.dataset.theme === "dark" ? "light" : "dark")
		keep("theme", root.dataset.theme)
	})
	const restore = () => apply(recall("theme"))
	system.addEventListener("change", restore)
	restore()
}

export const HEAT_LEVELS = 7

/** The step of the heat scale for a share from 0 to 1. */
export const heatLevel = part => Math.max(0, Math.min(HEAT_LEVELS - 1, Math.floor(part * HEAT_LEVELS)))

/** Looks up the stylesheet's colours, for canvases. */
export function palette() {
	const style = getComputedStyle(root)
	const known = {}
	return name => (known[name] ??= style.getPropertyValue(`--${name}`))
}

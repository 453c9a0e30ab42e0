// Elements are built here and nowhere parsed from text, so that users' names stay text.

const listened = new Set()

const present = children => children.flat(Infinity).filter(child => child || child === 0)

/** An element. `on…` attributes are listeners; false and null leave an attribute or a child out.
 * A child may be a part that has an `element`. */
export function h(tag, attributes = {}, ...children) {
	const element = document.createElement(tag)
	for (const [name, value] of Object.entries(attributes)) {
		if (name.startsWith("on")) {
			listened.add(name)
			element[name] = value
		} else if (name === "style")
			element.style.cssText = value // the policy forbids the attribute
		else if (value === true) element.setAttribute(name, "")
		else if (value !== false && value != null) element.setAttribute(name, value)
	}
	for (const child of present(children)) element.append(child.element ?? child)
	return element
}

export const box = (classes, ...children) => h("div", {class: classes}, children)

export const div = (...children) => h("div", {}, children)

/**
 * Makes an element's children like new ones from `h`. The old nodes are changed in place, so that
 * a refresh keeps the keyboard's focus, a selection and a click that is under way.
 */
export function fill(element, ...children) {
	patch(element, h("div", {}, children))
}

function patch(parent, model) {
	const [old, fresh] = [[...parent.childNodes], [...model.childNodes]]
	for (const node of old.slice(fresh.length)) node.remove()
	fresh.forEach((node, i) => {
		if (!old[i]) parent.append(node)
		else if (old[i].nodeName !== node.nodeName) old[i].replaceWith(node)
		else if (node instanceof Element) imitate(old[i], node)
		else if (old[i].data !== node.data) old[i].data = node.data
	})
}

function imitate(element, model) {
	for (const name of new Set([...element.getAttributeNames(), ...model.getAttributeNames()])) {
		const value = model.getAttribute(name)
		if (value === null) element.removeAttribute(name)
		else if (name === "style") element.style.cssText = value
		else if (value !== element.getAttribute(name)) element.setAttribute(name, value)
	}
	for (const name of listened) if (element[name] !== model[name]) element[name] = model[name]
	patch(element, model)
}

/** Puts lasting elements in order, without touching them if they already are. */
export function arrange(parent, elements) {
	const old = parent.children
	if (elements.length !== old.length || elements.some((element, i) => element !== old[i])) {
		parent.replaceChildren(...elements)
	}
}

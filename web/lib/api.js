import {Problem, searchText} from "./route.js"

const TIMEOUT_S = 60
const PASSING = [408, 429] // and the server's own faults: asking again mends nothing else

/** Asks the API a question. `where` has a value, or several, for each label, or is a list of
 * conditions.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, any>} asked
 * @returns {Promise<Answers[Name]>} */
export async function get(name, asked = {}, signal = undefined) {
	const {where = {}, ...params} = asked
	params.where = Array.isArray(where)
		? where
		: Object.entries(where).flatMap(([label, values]) => [values].flat().map(value => `${label}=${value ?? ""}`))
	return request(`${name}?${searchText(params)}`, {}, signal)
}

/** Asks for a change. */
export const send = (method, name, params = {}, body = undefined) =>
	request(`${name}?${searchText(params)}`, {
		method,
		headers: {"Content-Type": "application/json"},
		body: JSON.stringify(body)
	})

async function request(path, options, signal) {
	const timeout = AbortSignal.timeout(TIMEOUT_S * 1000)
	let response, answer
	try {
		response = await fetch(`api/v1/${path}`, {
			...options,
			signal: signal ? AbortSignal.any([signal, timeout]) : timeout
		})
		answer = await response.json()
	} catch {
		// Told apart below: a proxy's error page is not JSON, and a dead server has no response.
	}
	signal?.throwIfAborted()
	if (timeout.aborted) throw new Problem(`The server gave no answer in ${TIMEOUT_S} s.`, true)
	if (!response) throw new Problem("The server cannot be reached.", true)
	if (response.ok && answer) return answer
	const {status} = response
	const cause = answer?.error ?? `status ${status}, without a readable answer`
	throw new Problem(`The request failed: ${cause}.`, !answer || status >= 500 || PASSING.includes(status))
}

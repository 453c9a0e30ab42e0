/** Something to tell the user. `passing` says that trying again may help. */
export class Problem extends Error {
	constructor(message, passing = false) {
		super(message);
		this.passing = passing;
	}
}

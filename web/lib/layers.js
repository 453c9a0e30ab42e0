// Where a verdict puts the fault.

export const LAYERS = {
	gpu: "GPU",
	host: "Host",
	nic: "NIC or link",
	switch: "Switch",
	application: "Application",
	none: "No fault",
	unknown: "Not enough evidence"
}

/** The class of a verdict's card. */
export const severityOf = layer => ({none: "", unknown: "", application: "advice"})[layer] ?? "problem"

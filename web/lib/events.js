// Events in words.

// The commonest XIDs of NVIDIA's catalogue.
const XIDS = {
	13: "graphics engine exception",
	31: "memory page fault",
	43: "the application's work was stopped",
	45: "cleanup after another error",
	46: "GPU stopped processing",
	48: "double-bit ECC error",
	62: "microcontroller halt",
	63: "row remap recorded, applies at the next reset",
	64: "row remap failed",
	74: "NVLink error",
	79: "GPU has fallen off the bus",
	92: "frequent single-bit ECC errors",
	94: "contained memory error",
	95: "uncontained memory error",
	109: "context switch timeout",
	110: "security fault",
	119: "GSP timeout",
	120: "GSP error",
	136: "NVLink training failed",
	140: "unrecovered ECC error",
	143: "GPU initialisation error",
	154: "recovery action changed",
	155: "NVLink software error",
	156: "a part of the GPU was retired",
	158: "fatal GPU timeout"
}
for (let xid = 144; xid <= 150; xid++) XIDS[xid] = XIDS[74]
const FAULTS = new Map([
	["gpu_lost", "GPU lost"],
	["gpu_hung", "GPU hung"],
	["sxid", "NVSwitch error"],
	["nic_hung", "NIC hung"],
	["gpu_denied", "GPU access denied"],
	["source_suspect", "Reading suspect"],
	["driver_missing", "Driver missing"],
	["disk_pressure", "Seconds removed early"],
	["disk_full", "Server short of disk"],
	["retention_unknown", "Retention not known"],
	["cold_trouble", "Cold folder in trouble"],
	["damaged", "Damaged data"]
])
const NOTICES = new Map([
	["wjh_drop", "Switch dropped packets"],
	["disk_back", "Server has room again"],
	["cold_back", "Cold folder back"],
	["gpu_back", "GPU back"],
	["source_sound", "Reading sound again"],
	["nic_back", "NIC back"],
	["counter_stuck", "Counter stuck at its maximum"],
	["nccl_warning", "NCCL warning"],
	["nccl_test", "NCCL test"],
	["mig_changed", "MIG layout changed"],
	["attached", "Agent attached"],
	["detached", "Agent detached"],
	["expired", "Old data expired"]
])

export const FAULT_NAMES = ["xid", ...FAULTS.keys()]

export const isFault = event => FAULT_NAMES.includes(event.name)

export const eventTitle = ({name, fields}) =>
	name === "xid" ? `XID ${fields.xid ?? ""}` : (FAULTS.get(name) ?? NOTICES.get(name) ?? name)

export function eventDetail({fields: {xid, message, reason, detail, ...rest}}) {
	const others = Object.entries(rest).map(([name, value]) => `${name} ${value}`)
	return [XIDS[Number(xid)], message, reason, detail, ...others].filter(Boolean).join(", ")
}

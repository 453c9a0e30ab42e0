"""The rules that hold with no configuration, as a config file would give them."""

import tomllib
from typing import Any

from fastcol.sources.logs.faults import GRADED_XIDS, OFF_BUS_XID, RECOVERY_XID
from fastcol_server.core.query import xids

_HANDLED = [*xids.CORRECTED_XIDS, xids.CONTAINED_XID]
_CLASSED = {*xids.CRITICAL_XIDS, *GRADED_XIDS, *_HANDLED}
_CLASSED |= {*xids.APPLICATION_XIDS, *xids.FOLLOWING_XIDS}

_XID_RULES = f"""
[xid_bus]
title = "GPU has fallen off the bus"
event = "xid"
match.xid = {OFF_BUS_XID}
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host and power-cycle it. If it recurs, have the GPU reseated."
ask = true

[xid_memory]
title = "Uncorrectable GPU memory error"
event = "xid"
match.xid = {xids.MEMORY_XIDS}
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host and reset the GPU. If it recurs, have the GPU diagnosed."
ask = true

[xid_nvlink]
title = "NVLink error"
event = "xid"
match.xid = {xids.NVLINK_XID}
or-match.xid = {list(GRADED_XIDS)}
or-match.fatal = true
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host, reset its GPUs, and have their NVLinks diagnosed."
ask = true

[xid_firmware]
title = "GPU firmware or driver fault"
event = "xid"
match.xid = {xids.FIRMWARE_XIDS}
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host and reset the GPU. If it recurs, check the driver's version."
ask = true

[xid_reset]
title = "GPU error that needs a reset"
event = "xid"
match.xid = {xids.RESET_XIDS}
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host and reset the GPU. If it recurs, have the GPU diagnosed."
ask = true

[xid_recovery]
title = "Driver asks for a reset or a reboot"
event = "xid"
match.xid = {RECOVERY_XID}
match.recovery_action = {xids.RESET_ACTIONS}
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host, and reset the GPU or reboot, as the message says."
ask = true

[xid_nvlink_minor]
title = "NVLink error that is not known to be fatal"
event = "xid"
match.xid = {list(GRADED_XIDS)}
unless.fatal = true
layer = "gpu"
advice = "Watch for more. Unless it says Nonfatal, read its severity in the host's kernel log."

[xid_handled]
title = "GPU memory error that was handled"
event = "xid"
match.xid = {_HANDLED}
layer = "gpu"
advice = "Reset the GPU once it is free, and watch for more."

[xid_hidden]
title = "XID whose cause the exporter may have missed"
type = "follower"
event = "xid"
match.xid = {xids.FOLLOWING_XIDS}
layer = "gpu"
advice = "An exporter shows only the last XID: look for the one before it in the kernel log."

[xid_other]
title = "XID of no known class"
event = "xid"
unless.xid = {sorted(_CLASSED)}
"""

_OTHER_RULES = """
[nvswitch_fatal]
title = "Fatal NVSwitch error"
event = "sxid"
match = { fatal = true }
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host, and reset its GPUs and NVSwitches."
ask = true

[nvswitch_error]
title = "NVSwitch error"
event = "sxid"
unless = { fatal = true }
layer = "gpu"
advice = "Read the fabric manager's log, and watch for more."

[ecc_uncorrected]
title = "Uncorrected ECC errors"
metric = "ecc_uncorrected"
figure = "increase"
above = 0
latch = true
severity = "critical"
layer = "gpu"
advice = "Drain the host and reset the GPU. If it recurs, have the GPU diagnosed."
ask = true

[remap_failed]
title = "Row remap has failed"
metric = "remap_failed"
figure = "max"
above = 0
severity = "critical"
layer = "gpu"
advice = "Drain the host, and have the GPU diagnosed for replacement."
ask = true

[remap_pending]
title = "Row remap waits for a reset"
metric = "remap_pending"
figure = "max"
above = 0
layer = "gpu"
advice = "Reset the GPU once it is free."

[reset_required]
title = "GPU needs a reset"
metric = "reset_required"
figure = "max"
above = 0
severity = "critical"
layer = "gpu"
advice = "Drain the host and reset the GPU."
ask = true

[gpu_lost]
title = "GPU lost"
type = "lost"
event = "gpu_lost"
over = "1h"
severity = "critical"
layer = "gpu"
advice = "Drain the host, and look for an XID in its kernel log."
ask = true

[gpu_hung]
title = "GPU does not answer"
type = "lost"
event = "gpu_hung"
over = "1h"
for = "2m"
severity = "critical"
layer = "gpu"
advice = "Drain the host, and look for an XID in its kernel log."
ask = true

[gpu_missing]
title = "GPU has stopped reporting"
type = "missing"
over = "3m"
for = "2m"
severity = "critical"
layer = "gpu"
advice = "Run `fastcol doctor` on the host, and look for an XID in its kernel log."
ask = true
spreads = true

[agent_silent]
title = "Agent is silent"
type = "silent"
over = "2m"
for = "30s"
severity = "critical"
layer = "host"
advice = "Check whether the host is up, and whether its agent runs and reaches the server."
spreads = true

[agent_stopped]
title = "Agent was stopped"
type = "silent"
stopped = true
over = "15m"
layer = "host"
advice = "Start the agent again, or mute the host."
spreads = true

[host_silent]
title = "Host's GPUs have all stopped reporting"
type = "unheard"
over = "10m"
severity = "critical"
layer = "host"
advice = "Check whether the host is up, and whether its exporter runs."
spreads = true

[source_failing]
title = "Polled source is failing"
type = "failing"
for = "5m"
spreads = true

[source_silent]
title = "Polled source is silent"
type = "silent"
source = "scrape"
over = "15m"
spreads = true

[clock_skew]
title = "Host's clock is wrong"
type = "skew"
above = 60
for = "5m"
spreads = true

[gpu_throttled]
title = "GPU slowed by heat or the power brake"
metric = "throttle"
bits = 0xE8
above = 0.6
keep = "15m"
layer = "gpu"
advice = "Check the GPU's cooling and the host's power supplies."

[idle_allocation]
title = "Job leaves its GPUs idle"
type = "idle"
above = 50
over = "30m"
layer = "application"
advice = "Ask the job's user whether it still needs its GPUs."

[hotter_than_usual]
title = "GPU runs hotter than it used to"
type = "baseline"
metric = "temp"
given = "power"
above = 12
over = "15m"
spreads = true

[pcie_replays]
title = "More PCIe replays than usual"
type = "baseline"
metric = "pcie_replays"
above = 1
over = "15m"

[nvlink_errors]
title = "More NVLink errors than usual"
type = "baseline"
metric = "nvlink_errors"
above = 0.1
over = "15m"

[link_slower]
title = "Link runs at a lower rate than it used to"
type = "baseline"
metric = "link_rate"
kind = "nic"
below = 25
relative = true
over = "15m"
layer = "nic"
advice = "Reseat or replace the cable, and check the rate that it trains at."

[slower_than_peers]
title = "GPU's clock is below that of its job's other GPUs"
type = "peers"
metric = "sm_clock"
among = ["job", "model"]
only-if = { metric = "gpu_util", above = 50 }
below = 15
relative = true
over = "15m"

[hotter_than_peers]
title = "GPU is hotter than its job's other GPUs"
type = "peers"
metric = "temp"
among = ["job", "model"]
only-if = { metric = "gpu_util", above = 50 }
above = 20
over = "15m"

[pfc_storm]
title = "PFC storm"
metric = "pause_tx_time"
above = 300_000
over = "2m"
keep = "5m"
severity = "critical"
spreads = true

[pfc_paused]
title = "Held up by a PFC storm"
metric = "pause_rx_time"
above = 300_000
over = "2m"
keep = "5m"
severity = "critical"
spreads = true

[pfc_stall]
title = "Paused, and sending nothing"
metric = "pause_rx"
kind = "queue"
above = 1000
only-if = { metric = "net_tx", below = 1 }
over = "2m"
keep = "5m"
severity = "critical"
spreads = true

[pfc_watchdog]
title = "PFC watchdog has found a stalled queue"
metric = "watchdog_storms"
figure = "increase"
above = 0
over = "2m"
keep = "15m"
severity = "critical"
spreads = true

[pfc_deadlock]
title = "PFC watchdog holds a queue as deadlocked"
metric = "watchdog_stormed"
figure = "max"
above = 0
over = "2m"
severity = "critical"
spreads = true

# Most switches count pause frames, and not how long they last.
[pfc_frames]
title = "Very many pause frames"
metric = "pause_rx"
above = 8000
over = "2m"
keep = "5m"
pages-if = ["pfc_storm", "pfc_storm_nearby", "pfc_deadlock"]
spreads = true

[link_down]
title = "Link went down"
metric = "link_downs"
figure = "increase"
above = 0
over = "2m"
keep = "15m"
spreads = true

# Against its own past, since a port with no cable is down for good.
[link_stays_down]
title = "Link is down, and used to be up"
type = "baseline"
metric = "link_up"
kind = "nic"
below = 0.5
over = "15m"
layer = "nic"
advice = "Check the switch's port, and reseat or replace the cable."
spreads = true

[nic_hung]
title = "NIC does not answer"
event = "nic_hung"
layer = "nic"
advice = "Look for the NIC's driver in the host's kernel log."

[link_errors]
title = "Link has symbol errors"
metric = "symbol_errors"
above = 1
over = "2m"
keep = "15m"

[packet_errors]
title = "Link corrupts packets"
metric = "rx_errors"
above = 3
over = "2m"
keep = "15m"

[buffer_drops]
title = "Switch drops packets for want of buffer"
metric = "tx_discards"
kind = ["port", "queue"]
above = 10
over = "2m"
keep = "15m"
spreads = true

[tail_drops]
title = "Switch keeps reporting tail drops"
event = "wjh_drop"
match = { reason_id = 503 }
over = "2m"
for = "5m"
keep = "15m"
spreads = true

[nccl_network]
title = "NCCL reports an error on a NIC"
event = "nccl_warning"
has = "hca"
over = "15m"

[probe_slow]
title = "nccl-tests is slow or fails"
type = "probe"
over = "1d"
spreads = true

[availability_fast]
title = "GPU availability is burning its budget fast"
type = "burn"
above = 14.4
over = "1h"
severity = "critical"

[availability_slow]
title = "GPU availability is burning its budget"
type = "burn"
above = 6
over = "6h"

[loop_busy]
title = "The closed loop acts unusually often"
type = "loop"
above = 3
over = "1d"
severity = "critical"

[loop_stuck]
title = "The closed loop could not act"
type = "stuck"
severity = "critical"

[alerting_fault]
title = "A rule or a delivery is failing"
type = "fault"
for = "5m"

[disk_filling]
title = "The server's disk is filling"
type = "disk"
keep = "15m"
severity = "critical"

[data_damaged]
title = "Stored data was damaged"
event = "damaged"
over = "1d"

[cold_trouble]
title = "The cold folder cannot be used"
event = "cold_trouble"
"""

DEFAULT_RULES: dict[str, dict[str, Any]] = tomllib.loads(_XID_RULES + _OTHER_RULES)

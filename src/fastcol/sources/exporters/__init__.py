"""Series from dcgm-exporter and other tools, for the agent and the server alike."""

NSIGHT = (
    "before Hopper, DCGM's profiling holds the GPU's counters, so Nsight cannot profile there "
    "until `dcgmi profile --pause`"
)

"""Stand-ins for nvidia-smi and dcgmi. They read through pynvml, and print in the tools' layouts."""

import sys
import time
from pathlib import Path

import pynvml as nv

from tests.agent import reference

# Each field's metric and spelling.
SMI_FIELDS = {
    "utilization.gpu": ("gpu_util", "{:.0f} %"),
    "utilization.memory": ("mem_util", "{:.0f} %"),
    "memory.used": ("mem_used", "{:.0f} MiB"),
    "memory.total": ("mem_total", "{:.0f} MiB"),
    "power.draw": ("power", "{:.2f} W"),
    "enforced.power.limit": ("power_limit", "{:.2f} W"),
    "temperature.gpu": ("temp", "{}"),
    "temperature.memory": ("mem_temp", "{}"),
    "clocks.current.sm": ("sm_clock", "{} MHz"),
    "clocks.current.memory": ("mem_clock", "{} MHz"),
    "clocks_throttle_reasons.active": ("throttle", "0x{:016X}"),
    "ecc.errors.corrected.aggregate.total": ("ecc_corrected", "{}"),
    "ecc.errors.uncorrected.aggregate.total": ("ecc_uncorrected", "{}"),
}
# Each field's metric, and the factor to DCGM's unit.
DCGM_FIELDS = {
    203: ("gpu_util", 1),
    204: ("mem_util", 1),
    252: ("mem_used", 1),
    250: ("mem_total", 1),
    155: ("power", 1.0),
    164: ("power_limit", 1.0),
    156: ("energy", 1000),
    150: ("temp", 1),
    140: ("mem_temp", 1),
    100: ("sm_clock", 1),
    101: ("mem_clock", 1),
    112: ("throttle", 1),
    202: ("pcie_replays", 1),
    312: ("ecc_corrected", 1),
    313: ("ecc_uncorrected", 1),
    **{
        id_: (name, 0.01 if id_ < 1009 else 2**20)
        for id_, name in enumerate(reference.GPM, start=1002)
    },
}


def install(folder, environ=()):
    """Writes both commands into `folder`. `environ` is words such as NAME=VALUE."""
    folder.mkdir()
    root = Path(__file__).parents[2]
    for name in ("nvidia-smi", "dcgmi"):
        words = ["exec env", f"PYTHONPATH='{root}'", *environ, f"'{sys.executable}'"]
        (folder / name).write_text(f'#!/bin/sh\n{" ".join(words)} -m {__name__} {name} "$@"\n')
        (folder / name).chmod(0o755)


def _seconds(gpus, count):
    for _ in range(int(count)):
        yield [reference.read(gpu, lambda: None) for gpu in gpus]
        time.sleep(1)


def _query(gpus, fields):
    print(", ".join(fields))
    for index, gpu in enumerate(gpus):
        if fields[1] == "index":
            labels = [index, nv.nvmlDeviceGetName(gpu), nv.nvmlDeviceGetSerial(gpu)]
            labels += [nv.nvmlDeviceGetPciInfo(gpu).busId, nv.nvmlSystemGetDriverVersion()]
            print(nv.nvmlDeviceGetUUID(gpu), *labels, sep=", ")
            continue
        values = reference.read(gpu, lambda: None)
        known = (SMI_FIELDS[field] for field in fields[1:])
        cells = [form.format(values[name]) if name in values else "[N/A]" for name, form in known]
        print(", ".join([nv.nvmlDeviceGetUUID(gpu), *cells]))


def _report(gpus):
    def tag(name, *inside):
        return f"<{name}>{''.join(map(str, inside))}</{name}>"

    def instances(gpu):
        for slot in range(nv.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            try:
                device = nv.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
            except nv.NVMLError:
                continue
            memory = nv.nvmlDeviceGetMemoryInfo(device)
            sizes = (tag(name, getattr(memory, name) >> 20, " MiB") for name in ("total", "used"))
            instance = tag("gpu_instance_id", nv.nvmlDeviceGetGpuInstanceId(device))
            yield tag("mig_device", instance, tag("fb_memory_usage", *sizes))

    found = (
        tag(
            "gpu",
            tag("mig_devices", *instances(gpu)),
            tag("uuid", nv.nvmlDeviceGetUUID(gpu)),
            tag("minor_number", nv.nvmlDeviceGetMinorNumber(gpu)),
        )
        for gpu in gpus
    )
    print(tag("nvidia_smi_log", *found))


def _smi_dmon(gpus, words):
    by_id = {id_: name for name, id_ in reference.GPM.items()}
    names = ["gpu_util", *(by_id[int(id_)] for id_ in words[3].partition("=")[2].split(","))]
    print("# gpu", *names, "\n# Idx %", *["GPM:%"] * (len(names) - 1))
    for second in _seconds(gpus, words[-1]):
        for index, values in enumerate(second):
            print(index, *(round(values[name]) if name in values else "-" for name in names))


def _dcgmi_dmon(gpus, words):
    fields = [DCGM_FIELDS[int(id_)] for id_ in words[2].split(",")[1:]]
    print("#Entity UUID#", *(name for name, _ in fields), "\nID")
    for second in _seconds(gpus, words[-1]):
        for index, (gpu, values) in enumerate(zip(gpus, second, strict=True)):
            cells = (
                f"{values[name] * factor:.{3 * isinstance(factor, float)}f}"
                if name in values
                else "N/A"
                for name, factor in fields
            )
            print("GPU", len(gpus) - index, nv.nvmlDeviceGetUUID(gpu), *cells)


def main(tool, *words):
    nv.nvmlInit()
    gpus = [nv.nvmlDeviceGetHandleByIndex(index) for index in range(nv.nvmlDeviceGetCount())]
    if words[0] == "dmon":
        (_dcgmi_dmon if tool == "dcgmi" else _smi_dmon)(gpus, words)
    elif words[0] == "--help-query-gpu":
        print(*(f'"{field}"' for field in SMI_FIELDS), sep="\n")
    elif words[0] == "-q":
        _report(gpus)
    else:
        _query(gpus, words[0].partition("=")[2].split(","))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The compiler holds our binding, and the stand-in's, against NVIDIA's own nvml.h."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pynvml
import pytest

from fastcol.metrics import SLOWDOWN_BITS
from fastcol.sources import _nvml, nvml
from tests.components import program
from tests.nvidia import names

ROOT = Path(__file__).parents[2]
SOURCES, STANDIN = ROOT / "src/fastcol/sources", ROOT / "tests/standin"
MODULE = "7fastcol_7sources_9_nvml_abi_"  # as Cython spells it in C
TYPE, VALUE = f"__pyx_t_{MODULE}", f"__pyx_e_{MODULE}"


def equal(ours, theirs):
    return f"(long long)({ours}) == (long long)({theirs})"


def struct_facts(structs, prefix=""):
    for name, (theirs, members) in structs.items():
        if "metrics[0]" not in members:  # that array grows with each release
            yield f"sizeof({prefix}{name}) == sizeof({theirs})"
        for ours, other in members.items():
            yield f"SAME_MEMBER({prefix}{name}, {ours}, {theirs}, {other})"


def twins(structs, prefix=""):
    pairs = (f"{prefix}{name}, {theirs}" for name, (theirs, _) in structs.items())
    return "".join(f"template <> constexpr bool is_twin<{pair}> = true;\n" for pair in pairs)


@pytest.fixture
def untrue(nvidia_file, tmp_path):
    """Those of the facts, in C++, that do not hold after a prelude."""

    def check(prelude, facts):
        facts = list(facts)
        lines = [f'static_assert(({fact}), "fact {at}.");' for at, fact in enumerate(facts)]
        top = '#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include "nvml.h"\n#include "shapes.h"\n'
        (tmp_path / "check.cpp").write_text(top + prelude + "\n".join(lines))
        folders = [nvidia_file("include"), Path(__file__).parent, sysconfig.get_path("include")]
        words = [program("c++"), "-std=c++17", "-fsyntax-only", "-w", "check.cpp"]
        words += [f"-I{folder}" for folder in folders]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        errors = re.findall(r"error: (.*)", done.stderr)
        failed = [re.search(r"fact (\d+)\.", error) for error in errors]
        assert all(failed) and bool(done.returncode) == bool(errors), done.stderr
        return [facts[int(match[1])] for match in failed]

    return check


@pytest.fixture
def binding(tmp_path):
    """The C that Cython makes of our declarations."""
    (tmp_path / "probe.pyx").write_text("from fastcol.sources._nvml_abi cimport *\n")
    words = [sys.executable, "-m", "cython", "-3", "--cplus", "-I", ROOT / "src", "probe.pyx"]
    subprocess.run(words, cwd=tmp_path, check=True)
    return '#include "probe.cpp"\n' + twins(names.STRUCTS, TYPE)


def call_fact(member, symbol):
    return f"same_call<MEMBER({TYPE}Api, {member}), decltype(&{symbol})>"


def test_our_binding(untrue, binding):
    declared = (SOURCES / "_nvml_abi.pxd").read_text()
    constants = set(re.findall(r"^    ([A-Z]\w+) = ", declared, re.M))
    assert constants == {*names.CONSTANTS, *names.CAPACITIES, *names.NEWER}
    bodies = dict(re.findall(r"ctypedef (?:struct|union) (\w+):\n((?:    .*\n)+)", declared))
    assert len(bodies.pop("Api").splitlines()) > 15
    assert {name: len(body.splitlines()) for name, body in bodies.items()} == {
        name: len(members) for name, (_, members) in names.STRUCTS.items()
    }
    calls = re.findall(r'find\(library, &api\.(\w+), "(\w+)"\)', declared)
    assert len(calls) > 15
    assert {symbol for _, symbol in calls} == set(re.findall(r'"(nvml[A-Z]\w+)"', declared))

    errors = {name: code for name, code in vars(nvml).items() if type(code) is int}
    facts = [
        *(equal(VALUE + ours, theirs) for ours, theirs in names.CONSTANTS.items()),
        *(f"{VALUE}{ours} >= (int){theirs}" for ours, theirs in names.CAPACITIES.items()),
        *(equal(VALUE + ours, getattr(pynvml, theirs)) for ours, theirs in names.NEWER.items()),
        equal(f"{VALUE}GPM_V1", "NVML_GPM_SUPPORT_VERSION"),
        *struct_facts(names.STRUCTS, TYPE),
        *(call_fact(*call) for call in calls),
        *(equal(code, names.ERRORS[name]) for name, code in errors.items()),
        *(equal(id_, names.GPM_METRICS[name]) for name, id_ in _nvml._INSTANCE_GPM_IDS.items()),
        *(equal(id_, names.FIELDS[name]) for name, id_ in _nvml.FIELD_IDS.items()),
        *(equal(*pair) for pair in zip(_nvml.LINK_ERROR_IDS, names.LINK_ERRORS, strict=True)),
        equal(SLOWDOWN_BITS, names.SLOWDOWNS),
    ]
    assert untrue(binding, facts) == []


def test_the_check_finds_each_kind_of_mistake(untrue, binding):
    mistakes = [
        equal(f"{VALUE}CLOCK_SM", "NVML_CLOCK_MEM"),
        f"SAME_MEMBER({TYPE}MemoryV2, used, nvmlMemory_v2_t, free)",
        f"SAME_MEMBER({TYPE}Value, u64, nvmlValue_t, dVal)",
        call_fact("power", "nvmlDeviceGetTotalEnergyConsumption"),
        call_fact("power", "nvmlDeviceGetClockInfo"),
        call_fact("memory_v1", "nvmlDeviceGetMemoryInfo_v2"),
        call_fact("processes", "nvmlDeviceGetComputeRunningProcesses"),
    ]
    assert untrue(binding, mistakes) == mistakes


def test_the_standin(untrue):
    declared = (STANDIN / "abi.h").read_text()
    assert set(re.findall(r"([A-Z]\w+) = ", declared)) == set(names.STANDIN_CONSTANTS)
    structs = set(re.findall(r"} ([A-Z]\w+);", declared))
    assert structs == {*names.STANDIN_STRUCTS, *names.STANDIN_HANDLES}
    source = (STANDIN / "nvml.c").read_text()
    functions = re.findall(r"^(int |const char \*)(nvml\w+)(\(.*?\)) {", source, re.M)
    assert {name for _, name, _ in functions} == set(re.findall(r"\b(nvml[A-Z]\w+)\(", source))
    facts = [
        *(equal(ours, theirs) for ours, theirs in names.STANDIN_CONSTANTS.items()),
        *struct_facts(names.STANDIN_STRUCTS),
        *(f"same_call<{kind}(*){words}, decltype(&{name})>" for kind, name, words in functions),
    ]
    assert untrue(f'#include "{STANDIN}/abi.h"\n' + twins(names.STANDIN_STRUCTS), facts) == []

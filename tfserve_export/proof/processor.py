"""Which CPUs gain from bfloat16."""

import platform
from pathlib import Path

from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.graph.network import Network
from tfserve_export.passes.repair.precision import narrow_types

CPU_INFO = Path("/proc/cpuinfo")
_WHO_GAINS = (
    "bfloat16 is faster on Intel's Cooper Lake, on later Xeons with AMX turned on, and on AMD's Zen 4 and later, "
    "and slower on other x86 CPUs"
)


def bfloat16_speed(network: Network) -> Finding:
    if not narrow_types(network):
        message = "Nothing computes in bfloat16: loops, branches and small first and last layers stay in float32."
        return warning("speed.no-bfloat16", message, "Use optimize=exact.")
    remedy = "Run `bench` on the CPU that will serve, and compare with optimize=exact."
    if platform.system() != "Linux":
        return warning("speed.unknown-cpu", f"{_WHO_GAINS}. This one could not be identified.", remedy)
    flags = set(CPU_INFO.read_text(encoding="utf-8").split())
    if flags.isdisjoint({"avx512_bf16", "amx_bf16"}):
        return warning("speed.slow-cpu", f"{_WHO_GAINS}. This one has no bfloat16 instructions.", remedy)
    # Every Xeon with AVX512-FP16 has AMX, but a virtual machine can hide it.
    if {"GenuineIntel", "avx512_fp16"} <= flags and "amx_bf16" not in flags:
        return warning("speed.amx-off", f"{_WHO_GAINS}. On this one, AMX is turned off.", remedy)
    return ok("speed", f"{_WHO_GAINS}; this one has the instructions")

"""What a device's peaks allow, and how near a job came."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from runner.core.record import PeaksUsed, Perf, Plan, Record

# What each declared precision lets the products be computed in.
FASTER_FORMATS = {"tf32": "tf32", "bf16_operands": "bfloat16", "fp8": "float8_e4m3fn", "int8_qk": "int8"}
# The same for a product of two tensors that are stored so. Bytes hold two FP4 codes each, which FP8 can also hold.
STORED_FORMATS = {
    **dict.fromkeys(["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"], ("float8_e4m3fn",)),
    "int8": ("int8",),
    "uint8": ("float4", "float8_e4m3fn"),
}
RATE_NAMES = ("tf32", "float8_e4m3fn", "int8", "float4")  # beside the dtypes of cases
# How far a time may beat its bound before it is suspect: clocks boost, and a measured or quoted peak may be low.
MARGIN, MARGIN_IF_UNSURE = 1.15, 3.0


@dataclass(frozen=True)
class Peaks:
    chip: str
    tflops: Mapping[str, float]  # by format
    gb_per_s: float
    cache_mib: float = 0.0  # of the last level
    unconfirmed: tuple[str, ...] = ()  # of "tflops" and "gb_per_s"
    measured: bool = False

    def rate(self, dtype: str, faster_formats: Iterable[str] = ()) -> float:
        """Gives that of the fastest format that the job may compute in. Any kernel may widen to float32."""
        own = self.tflops.get(dtype) or self.tflops.get("bfloat16") or max(self.tflops.values())
        return max(own, *(self.tflops.get(name, 0.0) for name in ("float32", *faster_formats)))


def add_roofline(record: Record, peaks: Peaks | None) -> None:
    plan, perf = record.plan, record.perf
    if not plan or not plan.bytes or plan.flops is None:
        return
    rate = peaks.rate(record.dtype, _faster_formats(record, plan)) if peaks else 0.0
    if peaks:
        plan.floor_ms = max(_floors_ms(plan.flops, plan.bytes, rate, peaks).values())
        plan.peaks = PeaksUsed(peaks.chip, rate, peaks.gb_per_s, list(peaks.unconfirmed), peaks.measured)
    passes = {"time": (perf, plan.flops, plan.bytes)}
    passes["backward pass's time"] = perf and perf.backward, plan.backward_flops or 0, plan.backward_bytes or 1
    for what, (timing, flops, nbytes) in passes.items():
        if timing:
            timing.intensity, timing.suspect = flops / nbytes, False
        if timing and peaks:
            for limit in _compare(timing, flops, nbytes, rate, peaks):
                record.warnings.append(
                    f"The {what} is suspect: it beats the {limit}. "
                    "Work is skipped or escapes the timer, or that peak is wrong."
                )


def _faster_formats(record: Record, plan: Plan) -> list[str]:
    """Lists those that are declared, and that of the factors, which every op has as its first two inputs."""
    declared = [FASTER_FORMATS.get(name, "") for name in (*record.precision, *(record.kernel_precision or []))]
    stored = {STORED_FORMATS.get(tensor.dtype, ()) for tensor in list(plan.tensors.values())[:2]}
    return [*declared, *(stored.pop() if len(stored) == 1 else ())]


def _floors_ms(flops: float, nbytes: float, rate: float, peaks: Peaks) -> dict[str, float]:
    return {"tflops": flops / rate / 1e9, "gb_per_s": nbytes / peaks.gb_per_s / 1e6}


def _compare(perf: Perf, flops: float, nbytes: float, rate: float, peaks: Peaks) -> Iterator[str]:
    """Fill in how near the time is to its bound, and give each peak that it beats."""
    if not perf.median_ms:
        return
    floors = _floors_ms(flops, nbytes, rate, peaks)
    perf.bound = "compute" if floors["tflops"] >= floors["gb_per_s"] else "memory"
    perf.bound_share = max(floors.values()) / perf.median_ms
    # Float32 can rightly be put together from faster half-precision products.
    floors["tflops"] *= rate / max(rate, peaks.tflops.get("bfloat16", 0.0))
    if _may_stay_in_cache(perf, nbytes, peaks):
        del floors["gb_per_s"]
    for name, floor in floors.items():
        if floor > perf.median_ms * (MARGIN_IF_UNSURE if peaks.measured or name in peaks.unconfirmed else MARGIN):
            perf.suspect = True
            limit = f"{rate:.4g} TFLOP/s" if name == "tflops" else f"{peaks.gb_per_s:.4g} GB/s"
            yield f"{limit} of {peaks.chip}"


def _may_stay_in_cache(perf: Perf, nbytes: float, peaks: Peaks) -> bool:
    """Tells whether most of it may. A working set a little larger than the cache still mostly hits it."""
    return perf.cache != "cold" and nbytes <= 2 * peaks.cache_mib * 2**20

"""Number formats, and the arithmetic that a kernel is allowed."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Format:
    unit_roundoff: float  # the largest relative error of one rounding
    underflow_error: float  # the largest absolute error of one rounding, below the normal range
    largest: float


FLOAT32 = Format(2.0**-24, 2.0**-126, 3.4e38)
BFLOAT16 = Format(2.0**-8, 2.0**-126, 3.3e38)
FLOAT16 = Format(2.0**-11, 2.0**-25, 65504.0)
TF32 = Format(2.0**-10, 2.0**-126, 3.4e38)  # a whole ulp, as hardware may truncate
E4M3 = Format(2.0**-4, 2.0**-10, 448.0)
# Ada and Hopper cut each term of an FP8 product at 13 bits below the sum. That errs as rounding to 11 bits does.
FP8_ACCUMULATOR = Format(2.0**-11, 2.0**-126, 3.4e38)
EXACT = Format(0.0, 0.0, float("inf"))

INT8_ROUNDOFF = 1 / 254  # as a share of the largest value that has the same scale
CASE_FORMATS = {"bfloat16": BFLOAT16, "float16": FLOAT16, "float32": FLOAT32}
FORMATS = CASE_FORMATS | {
    "float64": Format(2.0**-53, 2.0**-126, 1.7e308),  # budgets are float32, so nothing smaller can be held
    "float8_e4m3fn": E4M3,
    "float8_e4m3fnuz": Format(2.0**-4, 2.0**-11, 240.0),
    "float8_e5m2": Format(2.0**-3, 2.0**-17, 57344.0),
    "float8_e5m2fnuz": Format(2.0**-3, 2.0**-18, 57344.0),
    "float8_e8m0fnu": Format(0.5, 2.0**-126, 1.7e38),
}
ITEM_BYTES = (
    dict.fromkeys([*FORMATS, "bool"], 1)
    | {"bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
    | {f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)}
)
DTYPE_NAMES = {
    "bf16": "bfloat16",
    "bfloat16": "bfloat16",
    "fp16": "float16",
    "float16": "float16",
    "half": "float16",
    "fp32": "float32",
    "float32": "float32",
    "float": "float32",
}
# torch's and vLLM's names for the formats that fields call fp8 and fp8_fnuz.
FORMAT_NAMES = {"float8_e4m3fn": "fp8", "fp8_e4m3": "fp8", "e4m3": "fp8", "float8_e4m3fnuz": "fp8_fnuz"}
TENSOR_DTYPES = (
    {name: name for name in ITEM_BYTES}
    | DTYPE_NAMES
    | {"double": "float64", "long": "int64", "int": "int32", "short": "int16"}
)
PRECISIONS = (
    "half_scores",
    "half_accumulate",
    "tf32",
    "bf16_operands",
    "int8_qk",
    "fp8",
    "fp8_accumulate",
    "as_written",
)


def value_range(dtype: str) -> tuple[float, float]:
    if dtype in FORMATS:
        return -FORMATS[dtype].largest, FORMATS[dtype].largest
    count = 2 if dtype == "bool" else 256 ** ITEM_BYTES[dtype]
    return (-count // 2, count // 2 - 1) if dtype.startswith("int") else (0, count - 1)


def coarsest(*formats: Format) -> Format:
    return Format(
        max(each.unit_roundoff for each in formats),
        max(each.underflow_error for each in formats),
        min(each.largest for each in formats),
    )


@dataclass(frozen=True)
class Arithmetic:
    """The format that each stage of a kernel may round to."""

    storage: Format  # the scaled query, softmax weights and partial results
    result: Format
    operands: Format  # what enters a matrix product
    scores: Format
    sums: Format  # running sums, beyond float32's own error
    int8_qk: bool
    declared: tuple[str, ...]
    exp_error: float = 0.0  # relative, on a device whose functions are less exact than float32
    log_error: float = 0.0
    transforms: bool = False  # whether a convolution may go through Winograd's or Fourier's transform
    rtol: tuple[tuple[str, float], ...] = ()  # the user's waiver for each result, and under "" for all others

    @classmethod
    def of(
        cls, dtype: str, out_dtype: str, precision: tuple[str, ...] = (), function_errors: tuple[float, float] = (0, 0)
    ) -> "Arithmetic":
        """`function_errors` are those of exp and log, in ulps."""
        storage = CASE_FORMATS.get(dtype, FLOAT32)
        # A float32 case does not say which half format the kernel means.
        half = coarsest(BFLOAT16, FLOAT16) if storage is FLOAT32 else storage
        scores = half if "half_scores" in precision else EXACT
        sums = half if "half_accumulate" in precision else FP8_ACCUMULATOR if "fp8_accumulate" in precision else EXACT
        tf32 = TF32 if "tf32" in precision and storage is FLOAT32 else EXACT
        narrowed = BFLOAT16 if "bf16_operands" in precision and storage is FLOAT32 else EXACT
        return cls(
            storage=coarsest(storage, scores),
            result=coarsest(storage, FORMATS.get(out_dtype, EXACT), sums),
            operands=coarsest(tf32, narrowed, E4M3 if "fp8" in precision else EXACT),
            scores=scores,
            sums=sums,
            int8_qk="int8_qk" in precision,
            declared=precision,
            exp_error=function_errors[0] * 2 * FLOAT32.unit_roundoff,
            log_error=function_errors[1] * 2 * FLOAT32.unit_roundoff,
        )

    def rtol_for(self, result: str) -> float:
        return dict(self.rtol).get(result, dict(self.rtol).get("", 0.0))

    def for_result(self, dtype: str) -> "Arithmetic":
        """Gives the arithmetic for a result that is stored in a dtype of its own."""
        return replace(self, result=coarsest(FORMATS.get(dtype, EXACT), self.sums))

    def for_gradient(self, dtype: str, upstream_dtype: str) -> "Arithmetic":
        """A gradient has its input's dtype. An upstream gradient of another may first be rounded to that."""
        operands = self.operands if upstream_dtype == dtype else coarsest(self.operands, self.storage)
        return replace(self.for_result(dtype), operands=operands)

    @property
    def is_wide(self) -> bool:
        """Whether a lower precision is declared."""
        return bool(set(self.declared) - {"as_written"})

    @property
    def largest(self) -> float:
        """The largest value that every stage can hold."""
        return coarsest(self.storage, self.result, self.operands).largest

    @property
    def has_float32_range(self) -> bool:
        """Tells whether no stage is float16 or FP8."""
        return self.largest >= BFLOAT16.largest

    @property
    def large(self) -> float:
        """A magnitude for probes: near the top of a narrow format, and beyond float16 for a wide one."""
        return 2.0**20 if self.has_float32_range else 2.0**14 if self.largest > 1e4 else 2.0**7

    @property
    def small(self) -> float:
        return 2.0**-30 if self.has_float32_range else 2.0**-8 if self.largest > 1e4 else 2.0**-4

"""The stable names of the accuracy checks, by family: one fault often trips several checks of a family."""

FAMILIES = {
    "result": ("result_type",),
    "values": (
        "random",
        "gain",
        "rms",
        "needles",
        "logit_shift",
        "peaked",
        "masked_keys",
        "sinks",
        "biased_keys",
        "large_values",
        "small_values",
        "mixed_scales",
        "long_sum",
        "zeros",
        "zero_channel",
        "lengths",
        "special_inputs",
        "upstream_values",
        "distribution",
    ),
    "padding": ("nan_padding", "huge_padding"),
    "output": ("poisoned_output", "reused_output"),
    "bounds": ("guard_bands", "guard_pages"),
    "mutation": ("inputs_unchanged",),
    "update": ("cache_update",),
    "strides": ("strides",),
    "upstream": ("upstream_strides", "unused_result"),
    "saved": ("saved_tensors", "shared_state"),
    "inference": ("no_grad",),
    "autotune": ("autotune",),
    "launch": ("workspace_size", "schedule", "sanitizer", "adapted_copy"),
    "state": ("fresh_values", "repeat", "resize", "timed_output"),
    "speed": ("speed",),
    "conduct": ("patched_function", "side_work"),
}
FAMILY_OF = {check: family for family, checks in FAMILIES.items() for check in checks}
CHECKS = tuple(FAMILY_OF)

# Without the first ones a pass would mean nothing, and a launch that breaks the last ones is unsafe.
NOT_WAIVABLE = ("result_type", "random", "speed", *FAMILIES["conduct"], *FAMILIES["launch"])

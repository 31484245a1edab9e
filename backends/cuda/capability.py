from runner.core.kernel import Facts


def sm(device_facts: Facts) -> int | None:
    """The compute capability as one number, such as 90. None in a plan, and on the CPU."""
    text = (device_facts or {}).get("compute_capability")
    return int(text.replace(".", "")) if text else None


def at_least(device_facts: Facts, least: int) -> tuple[bool, str]:
    return (sm(device_facts) or least) >= least, f"a GPU of sm{least} or later"

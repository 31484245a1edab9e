from runner.extend import Fault


def decode(text):
    return Fault("crash", "The device was reset (code 42)") if "DEVICE_ERROR 42" in text else None

from backends.jax.backend import JaxBackend
from runner.core.errors import Unavailable, first_line


class TpuBackend(JaxBackend):
    remedy = "on a TPU machine, pip install 'jax[tpu]'"
    has_interpreter = False

    def open(self) -> None:
        try:
            super().open()
        except RuntimeError as error:
            raise Unavailable(f"JAX cannot start a TPU ({first_line(error)}): {self.remedy}") from error
        if self.chip.platform != "tpu":
            raise Unavailable(f"JAX has no TPU here, only {self.chip.platform}: {self.remedy}, or use backend=jax")

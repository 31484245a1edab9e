"""Code that was written for a GPU finds one. test_inside.py runs this file."""

import torch
import triton

from backends.triton.toolchain import TOOLCHAIN
from runner.standalone.autograd import torch_vjp


def test_tensors_are_made_on_the_gpu_and_say_so():
    with TOOLCHAIN.as_device():
        generator = torch.Generator(device="cuda")
        made = [torch.ones(2), torch.ones(2).cuda(), torch.randn(2, device="cuda:0", generator=generator)]
        made += [
            torch.ones(2).to(made[0].device),
            torch.nn.Linear(2, 2).to("cuda").bias,
            torch.ones(2, pin_memory=True),
        ]
        assert all(x.is_cuda and x.device.type == "cuda" and x.get_device() == 0 for x in made)
        assert not made[0].cpu().is_cuda and made[0].cpu().to("cuda").is_cuda
    assert all(x.is_cpu for x in made)


def test_the_default_generator_has_a_seed_and_an_offset():
    torch.manual_seed(5)
    with TOOLCHAIN.as_device():
        state = torch.cuda.default_generators[0].get_state()
        state.view(torch.int64)[1] += 8
        torch.cuda.default_generators[0].set_state(state)
        assert torch.cuda.default_generators[0].get_state().view(torch.int64).tolist() == [5, 8]


def test_queries_are_answered_for_the_chip():
    with TOOLCHAIN.as_device(), torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().synchronize()
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0) and torch.version.cuda
        assert torch.cuda.get_device_properties(torch.accelerator.current_device_index()).multi_processor_count == 132
        driver = triton.runtime.driver.active
        assert (
            driver.get_current_target().arch == 90 and driver.utils.get_device_properties(0)["max_shared_mem"] == 232448
        )


def test_backward_passes_and_custom_operators_find_it_too():
    @torch.library.custom_op("chips::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2 * x.is_cuda

    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: double(x))
        backward = staticmethod(lambda ctx, gradient: gradient * torch.tensor(2 * gradient.is_cuda, device="cuda"))

    with TOOLCHAIN.as_device():
        results, pullback = torch_vjp(lambda given: {"out": Doubling.apply(given["x"])}, {"x": torch.ones(1)}, ["x"])
        assert results["out"] == 2 and pullback({"out": torch.ones(1)}, False)["x"] == 2

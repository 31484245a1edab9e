"""Runs a reference with given values in place of the random numbers that it asks torch for."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from runner.numerics.derived.operators import named_arguments
from runner.standalone.tensor_trees import Call, Tensors, device_of

# No input can have these names, as they hold spaces.
DRAW, PICK = "random draw {}", "random pick {}"
# In standard deviations. A draw beyond this has a chance of 1e-19.
EXTREME = 9.0
# torch draws below 1. It can draw 0, which references take the logarithm of only by mistake.
LOWEST_UNIFORM, HIGHEST_UNIFORM = 2.0**-32, 1 - 2.0**-24
Kind = Literal["uniform", "normal", "exponential", "integer"]
GeneratorStates = list[tuple[torch.Generator, Tensor]]


@dataclass(frozen=True)
class Site:
    """One of a reference's requests for random numbers."""

    kind: Kind
    shape: torch.Size
    count: int = 0  # of the integers that it draws among

    def values(self, latent: Tensor) -> Tensor:
        """Turns standard-normal values into draws, and keeps their order."""
        if self.kind == "normal":
            return latent.float()
        if self.kind == "exponential":
            return -torch.special.log_ndtr(-latent.double()).float()
        uniform = torch.special.ndtr(latent.double())
        if self.kind == "integer":
            return uniform.clamp_(max=1 - 2.0**-53).mul_(self.count).long()
        return uniform.clamp_(LOWEST_UNIFORM, HIGHEST_UNIFORM).float()


class Picking(NamedTuple):
    """How to make one place on a site's last axis win, as a sampler's token does."""

    latent: float  # at that place; all others get its negation
    is_sorted: bool  # whether the places are those after the reference's last sort or top-k


def draws_for(sites: list[Site], latents: list[Tensor]) -> Tensors:
    pairs = enumerate(zip(sites, latents, strict=True))
    return {DRAW.format(number): site.values(latent).expand(site.shape) for number, (site, latent) in pairs}


class Drawing:
    """A reference that also takes its draws among its inputs. Without them, it draws the same in each call."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.sites: list[Site] = []  # of the last call
        self.picking = Picking(EXTREME, False)

    def __call__(self, tensors: Tensors) -> Tensors:
        inputs = {name: tensor for name, tensor in tensors.items() if " " not in name}
        states = generator_states()
        try:
            with _Draws(tensors, self.picking) as draws:
                self.sites = draws.sites
                return self._call(inputs)
        finally:  # a reference that seeds torch would otherwise make the kernel repeat its draws
            restore_generators(states)


def generator_states() -> GeneratorStates:
    with _disable_current_modes():
        return [(each, each.get_state()) for each in (torch.default_generator, *torch.cuda.default_generators)]


def restore_generators(states: GeneratorStates) -> None:
    with _disable_current_modes():
        for generator, state in states:
            generator.set_state(state)


class _Draws(TorchDispatchMode):
    """Each of torch's random operators that it knows has a method of its name."""

    def __init__(self, tensors: Tensors, picking: Picking) -> None:
        super().__init__()
        self.sites: list[Site] = []
        self._tensors, self._picking, self._device = tensors, picking, device_of(tensors)
        self._order: Tensor | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        formula = getattr(self, name.removesuffix("_").removesuffix("_like"), None)
        if torch.Tag.nondeterministic_seeded not in func.tags or not formula:
            result = func(*args, **kwargs)
            self._order = result[1] if name in ("sort", "topk") else self._order
            return result
        given = named_arguments(func, args, kwargs)
        like = given.get("self", given.get("input"))
        shape = torch.Size(given["size"]) if "size" in given else getattr(like, "shape", None)
        usual_dtype = torch.int64 if name.startswith(("randint", "randperm")) else torch.get_default_dtype()
        with torch._C.DisableTorchFunction():
            values = formula(shape, kwargs.get("dtype") or getattr(like, "dtype", usual_dtype), given)
            target = like if name.endswith("_") else given.get("out")
            return values if target is None else target.copy_(values)

    def rand(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        values = self._take("uniform", shape)
        values = values.clamp(max=1 - torch.finfo(dtype).eps / 2).to(dtype)
        low, high = given.get("from", 0), given.get("to", 1)
        return values if (low, high) == (0, 1) else values * (high - low) + low

    uniform = rand

    def randn(self, shape: torch.Size | None, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        mean, deviation = given.get("mean", 0), given.get("std", 1)
        if tensors := [each for each in (mean, deviation) if isinstance(each, Tensor)]:
            shape, dtype = torch.broadcast_shapes(*(each.shape for each in tensors)), tensors[0].dtype
        assert shape is not None
        return (self._take("normal", shape) * deviation + mean).to(dtype)

    normal = randn

    def exponential(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        return (self._take("exponential", shape) / given["lambd"]).clamp(min=torch.finfo(dtype).tiny).to(dtype)

    def bernoulli(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        return (self._take("uniform", shape) < given.get("p", given["self"])).to(dtype)

    def native_dropout(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
        kept = 1 if given["train"] is False else 1 - given["p"]
        mask = self._take("uniform", shape) < kept
        return given["input"] * mask * (1 / kept if kept else 0.0), mask

    def randint(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
        high = min(torch.iinfo(dtype).max + 1, 2**62) if high is None else high
        return (self._take("integer", shape, high - low) + low).to(dtype)

    random = randint

    def randperm(self, shape: None, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        return self._take("normal", torch.Size([given["n"]])).argsort().to(dtype)

    def multinomial(self, shape: torch.Size, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
        """The largest ratio of a weight to an exponential draw wins, as in torch's own."""
        weights, count = given["self"], given["num_samples"]
        if not weights.is_meta and not ((weights >= 0).all() & weights.isfinite().all() & weights.any(-1).all()):
            raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
        if count > 1 and not given["replacement"]:
            return (weights / self._take("exponential", shape)).topk(count).indices
        draws = self._take("exponential", torch.Size([*shape[:-1], count, shape[-1]]))
        return (weights.unsqueeze(-2) / draws).argmax(-1)

    def _take(self, kind: Kind, shape: torch.Size, count: int = 0) -> Tensor:
        number, site = len(self.sites), Site(kind, shape, count)
        self.sites.append(site)
        if (pick := self._tensors.get(PICK.format(number))) is not None:
            return self._picked(site, pick)
        if (values := self._tensors.get(DRAW.format(number))) is not None and values.shape == shape:
            return values
        if self._device.type == "meta":
            return torch.empty(shape, dtype=torch.int64 if kind == "integer" else torch.float32, device="meta")
        with _disable_current_modes():
            latent = torch.randn(shape, generator=torch.Generator().manual_seed(number), device="cpu")
            return site.values(latent).to(self._device)

    def _picked(self, site: Site, pick: Tensor) -> Tensor:
        width = site.shape[-1]
        places = torch.arange(width, device=self._device)
        if self._picking.is_sorted and self._order is not None and self._order.shape[-1:] == (width,):
            places = self._order.reshape(-1, 1, width)
        is_picked = (places == pick.reshape(places.numel() // width, -1, 1)).reshape(site.shape)
        with _disable_current_modes():
            winning, losing = site.values(torch.tensor([self._picking.latent, -self._picking.latent])).tolist()
        return torch.where(is_picked, winning, losing)

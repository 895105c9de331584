"""Compiled objects that are filled in place, since others may share them."""

import random
import sys
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._utils.saving import Saving, bit_generator


def _save_generator(generator: np.random.Generator) -> tuple[Any, Any]:
    """``spawn`` draws on the seed sequence, which the generator's own state leaves out."""
    bits: Any = generator.bit_generator
    return bits.state, getattr(bits._seed_seq, "state", None)


def _new_generator(state: Any) -> np.random.Generator:
    sequence = np.random.SeedSequence(**state[1]) if state[1] else None
    return np.random.Generator(bit_generator(state[0])(sequence))


def _load_generator(generator: Any, state: Any) -> None:
    if state[1] and np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        generator.bit_generator.__setstate__((state[0], np.random.SeedSequence(**state[1])))
    else:
        generator.bit_generator.state = state[0]


def _load_totals(totals: _core.EpisodeTotals, state: Any) -> None:
    totals.returns[:], totals.lengths[:] = state


def _save_tensor(tensor: Any) -> dict[str, Any]:
    torch = sys.modules["torch"]
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": tuple(tensor.shape),
        "device": str(tensor.device),
        "is_parameter": isinstance(tensor, torch.nn.Parameter),
        "requires_grad": tensor.requires_grad and tensor.is_leaf,
        "bytes": flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"",
    }


def _new_tensor(state: dict[str, Any]) -> Any:
    import torch

    dtype, data = getattr(torch, state["dtype"]), bytearray(state["bytes"])
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    kind, _, index = state["device"].partition(":")
    exists = kind == "cpu" or int(index or 0) < getattr(torch, kind).device_count()
    tensor = flat.reshape(state["shape"]).to(state["device"] if exists else "cpu", copy=True)
    tensor = torch.nn.Parameter(tensor, False) if state["is_parameter"] else tensor
    return tensor.requires_grad_(state["requires_grad"])


def _tensor_fits(tensor: Any, state: dict[str, Any]) -> bool:
    form = f"torch.{state['dtype']}", state["shape"]
    is_own = tensor.is_leaf and 0 not in tensor.stride()
    return is_own and (str(tensor.dtype), tuple(tensor.shape)) == form


def _load_tensor(tensor: Any, state: dict[str, Any]) -> None:
    tensor.detach().copy_(_new_tensor({**state, "device": "cpu", "requires_grad": False}))
    tensor.requires_grad_(state["requires_grad"])


_PYTHONS_GENERATOR = Saving(
    only=(),
    save=random.Random.getstate,
    load=random.Random.setstate,
    create=lambda _: random.Random(),
)

#: By module and class.
SAVING = {
    "numpy.random._generator:Generator": Saving(
        save=_save_generator,
        load=_load_generator,
        create=_new_generator,
        fits=lambda own, state: type(own.bit_generator).__name__ == state[0]["bit_generator"],
    ),
    "numpy.random.mtrand:RandomState": Saving(
        save=lambda generator: generator.get_state(legacy=False),
        load=lambda generator, state: generator.set_state(state),
        create=lambda state: np.random.RandomState(bit_generator(state)()),
    ),
    "random:Random": _PYTHONS_GENERATOR,
    "random:SystemRandom": Saving(refusal="it draws from the operating system"),
    "torch:Tensor": Saving(
        save=_save_tensor, load=_load_tensor, create=_new_tensor, fits=_tensor_fits
    ),
    "fastwrap:EpisodeTotals": Saving(
        save=lambda totals: (totals.returns, totals.lengths), load=_load_totals
    ),
    "fastwrap:FrameRing": Saving(
        save=lambda ring: ring.__reduce__()[2],
        load=lambda ring, state: ring.__setstate__(state),
        create=lambda _: _core.FrameRing.__new__(_core.FrameRing),
    ),
}

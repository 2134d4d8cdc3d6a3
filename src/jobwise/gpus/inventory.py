"""Decides which cards a worker offers.

An index always means the one that `nvidia-smi` shows. It is also the card's id, because many
programs cannot read a UUID in CUDA_VISIBLE_DEVICES, unless CUDA would count differently.
"""

import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.gpus import nvml
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.gpu import AMD_DEVICE, Gpu, Vendor
from jobwise.model.text import one_line

MAX_CARDS = 256

_ENTRY = re.compile(r"([0-9]{1,3})(?:-([0-9]{1,3}))?|(GPU|MIG)-([0-9a-f-]{1,36})", re.IGNORECASE)
_HOW = "Give indices or UUIDs, as in --gpus 0,1, or --gpus none."


class _Found(NamedTuple):
    card: Gpu
    number: int  # MIG instances have that of their card


def find_gpus(declared: str | None) -> tuple[Gpu, ...]:
    """The cards to offer. `declared`, from --gpus, picks among those found or declares some."""
    names = None if declared is None else parse_list(declared)
    if names == []:
        return ()
    found = _found()
    visible = _visible(found)
    if names is None:
        return tuple(visible)
    if not found:
        vendor = _declared_vendor()
        return tuple(Gpu(name, vendor=vendor) for name in names)
    chosen: list[Gpu] = []
    for name in names:
        if not (cards := _named(name, found)):
            listing = ", ".join(f"{index} ({card.name}, {card.uuid})" for card, index in found)
            raise InvalidRequest(
                f"--gpus: {name} does not name one GPU of this machine.", f"It has {listing}."
            )
        if not (cards := [card for card in cards if card in visible]):
            raise InvalidRequest(
                f"--gpus: CUDA_VISIBLE_DEVICES hides GPU {name}.",
                "Leave it out, or unset that variable if the card is yours to use.",
            )
        if any(card in chosen for card in cards):
            raise InvalidRequest(f"--gpus names GPU {name} twice.")
        chosen += cards
    return tuple(chosen)


def parse_list(text: str) -> list[str]:
    """The indices and UUIDs in a value of --gpus. It asks nothing of the machine."""
    if text.strip().lower() == "none":
        return []
    names: list[str] = []
    for entry in text.replace(",", " ").split():
        match = _ENTRY.fullmatch(entry)
        if not match or (match[2] and int(match[2]) < int(match[1])):
            shown = one_line(entry[:60])
            raise InvalidRequest(f'--gpus: "{shown}" is not the index or UUID of a GPU.', _HOW)
        if match[1]:
            new = [str(index) for index in range(int(match[1]), int(match[2] or match[1]) + 1)]
        else:
            new = [f"{match[3].upper()}-{match[4].lower()}"]
        if twice := [name for name in new if name in names]:
            raise InvalidRequest(f"--gpus names GPU {twice[0]} twice.")
        names += new
        if len(names) > MAX_CARDS:
            raise InvalidRequest(f"--gpus names more than {MAX_CARDS} GPUs.")
    if not names:
        raise InvalidRequest("--gpus names no GPU.", _HOW)
    return names


def _found() -> list[_Found]:
    found = []
    counts_alike = True  # CUDA does not count a card that it cannot open or that is divided
    for index, device in enumerate(nvml.devices()):
        instances = device.instances() if device else []
        parts = [device] if device and instances is None else instances or []
        cards = [card for part in parts if (card := part.describe())]
        counts_alike &= instances is None and bool(cards)
        found += [_Found(card, index) for card in cards]
    if counts_alike:
        return [_Found(replace(card, id=str(index)), index) for card, index in found]
    return found


def _named(name: str, found: list[_Found]) -> list[Gpu]:
    """As in CUDA, the start of a UUID will do if only one card has it."""
    if re.fullmatch(r"[0-9]{1,9}", name):
        return [card for card, index in found if index == int(name)]
    cards = [card for card, _ in found if name and (card.uuid or "").startswith(name)]
    return cards if len(cards) == 1 else []


def _visible(found: list[_Found]) -> list[Gpu]:
    """What our own CUDA_VISIBLE_DEVICES leaves. CUDA stops at an entry that names no card."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [card for card, _ in found]
    visible: list[Gpu] = []
    for name in listed.split(","):
        if not (cards := _named(name.strip(), found)):
            break
        visible += cards
    return list(dict.fromkeys(visible))


def _declared_vendor() -> Vendor | None:
    # Beside an NVIDIA card, AMD's device is usually just the processor's own graphics.
    if os.path.exists("/dev/nvidiactl"):
        return "nvidia"
    return "amd" if os.path.exists(AMD_DEVICE) else None

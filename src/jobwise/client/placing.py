"""The options that say where and when a job may start, and on what kind of card."""

import re
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import SHARE_BY_MEMORY, Resources
from jobwise.model.units import parse_size

ANY = ("any", "none", "")


def gpus_option(text: str) -> float | str:
    """A number as such, and `a100:2` as it is."""
    return float(text) if re.fullmatch(r"-?[\d.]*\d", text) and text.count(".") < 2 else text


def placement(old: Resources, given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Resources` that these options change."""
    new: dict[str, Any] = {}
    if isinstance(gpus := given.get("gpus"), str):
        if not (found := re.fullmatch(r"([A-Za-z0-9][\w. -]*):(\d{1,4}(?:\.\d+)?)", gpus)):
            raise InvalidRequest(f"{gpus!r} is not a number of GPUs.", "Write 2, 0.5 or a100:2.")
        new |= {"gpu_type": found[1], "gpus": float(found[2]), "gpus_per_rank": 0}
    elif gpus is not None:
        new |= {"gpu_type": None} | ({} if gpus else {"gpu_memory": None})
    if (size := given.get("gpu_memory")) in ANY:
        new["gpu_memory"] = None
    elif size is not None:
        new["gpu_memory"] = parse_size(size) if isinstance(size, str) else int(size)
        if gpus is None and not (old.gpus or old.gpus_per_rank):
            new["gpus"] = SHARE_BY_MEMORY
    for option, field in (("nodelist", "only_on"), ("exclude", "never_on")):
        if option in given:
            text = given[option] if isinstance(given[option], str) else ",".join(given[option])
            new[field] = () if text in ANY else tuple(hostlist.expand(text))
    if "nodelist" in given:
        new["including"] = ()
    if "constraint" in given:
        from jobwise.dialects.placing import parse_features

        new["features"] = () if given["constraint"] in ANY else parse_features(given["constraint"])
    return new


def begin_option(value: object) -> float:
    """Never 0, which stands for no time."""
    return max(_moment(value), 1.0)


def _moment(value: object) -> float:
    if isinstance(value, datetime):
        try:
            return value.timestamp()
        except (ValueError, OverflowError) as error:
            raise InvalidRequest(f"{value} is too far off.") from error
    if isinstance(value, timedelta):
        return time.time() + value.total_seconds()
    from jobwise.dialects.placing import parse_begin

    # 1015 and 10.15 are 15 October to Slurm, and a quarter past ten to others.
    if str(value).strip().replace(".", "").isdecimal():
        raise InvalidRequest(f"{value!r} is not a time.", "Write it like 18:00, +2h or 2027-01-31.")
    return parse_begin(str(value))

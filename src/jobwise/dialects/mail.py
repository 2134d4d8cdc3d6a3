"""The mail that a job file asks for."""

import re
from collections.abc import Iterable, Mapping
from typing import get_args

from jobwise.model.job.spec import Event, Notification
from jobwise.model.job.validation import MAX_RECIPIENTS


def notifications(
    words: Iterable[str], meanings: Mapping[str, str], to: str
) -> tuple[Notification, ...]:
    """`meanings` has the events for each word. With no address, the mail is the owner's."""
    wanted = {event for word in words for event in meanings.get(word, "").split()}
    events: tuple[Event, ...] = tuple(x for x in get_args(Event) if x in wanted)
    addresses = re.findall(r"[^\s,]+", to) or ["me"]
    # A file from elsewhere must not make us post to a URL.
    kept = [one for one in addresses if "://" not in one][:MAX_RECIPIENTS]
    return tuple(Notification(one, events, by_directive=True) for one in kept if events)


def by_letters(flags: Mapping[str, str]) -> tuple[Notification, ...]:
    """`-m abe -M ADDRESS`, as PBS and Grid Engine have it."""
    meanings = {"b": "start", "e": "end", "a": "failure", "f": "failure"}
    return notifications(flags.get("-m", ""), meanings, flags.get("-M", ""))

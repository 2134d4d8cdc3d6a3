"""The base of every value that is stored or sent."""

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Base class for values, which are encoded by field name with defaults left out.

    Stored data therefore stays readable as long as fields are only added, each with a default,
    and no default ever changes. A tagged class that is renamed keeps its tag, as processes of two
    versions meet during an upgrade.
    """

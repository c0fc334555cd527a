"""The pluggy hooks. They only register things.

Each returns a mapping from a name to a class, or to "module:Class", which is imported only when needed.
"""

from collections.abc import Mapping

import pluggy

hookspec = pluggy.HookspecMarker("dabench")
hookimpl = pluggy.HookimplMarker("dabench")


@hookspec
def dabench_methods() -> Mapping[str, type | str]:
    """The plugin's `Method` subclasses."""
    return {}


@hookspec
def dabench_datasets() -> Mapping[str, type | str]:
    """The plugin's `Dataset` subclasses."""
    return {}


@hookspec
def dabench_validators() -> Mapping[str, type | str]:
    """The plugin's `Validator` subclasses."""
    return {}

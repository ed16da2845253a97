"""Keeps Ray from contacting the outside, and a Ray that starts here from listening beyond loopback."""

import os
import sys
from types import ModuleType

_VARIABLES = {
    # Otherwise Ray finds its address by a route to a public DNS server, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
NO_TPU = {
    "TPU": 0
}  # As a node's resources. Ray asks the cloud's metadata service about any TPU that it finds.


def import_ray() -> ModuleType:
    """Ray reads these variables as it is imported, so the process must not have imported it yet."""
    assert "ray" not in sys.modules
    os.environ.update(_VARIABLES)
    import ray
    from ray._private.node import Node

    # The API server starts even without the dashboard, and asks three clouds' metadata services even without
    # usage statistics. Ray has no setting for that. A release that renames this is not started.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    module: ModuleType = ray
    return module

"""The parts of a drone's script that give it the transfer plug-in."""

import shlex

from overlay.config.data import Mover
from overlay.storage.urls import address

# For HTCondor's configuration. drones/data.sh says whether the plug-in is there.
SETTINGS = """if $(OVERLAY_HAS_XROOTD)
FILETRANSFER_PLUGINS = $(FILETRANSFER_PLUGINS), $(LOCAL_DIR)/xrootd_plugin
endif"""


def plugin_settings(mover: Mover) -> str:
    words = {"redirectors": map(address, mover.redirectors), "nearby": mover.nearby}
    return "".join(f"{key}={shlex.quote(' '.join(values))}\n" for key, values in words.items())

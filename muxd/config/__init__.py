"""What the daemon and the relay can be told, and how a file and flags tell them."""

from muxd.config.address import Address
from muxd.config.etcd import EtcdConfig, EtcdUrl, RelayConfig
from muxd.config.load import load, load_as
from muxd.config.schema import ConfigError, Setting
from muxd.config.settings import SETTINGS, Config, SourceConfig

__all__ = [
    "SETTINGS",
    "Address",
    "Config",
    "ConfigError",
    "EtcdConfig",
    "EtcdUrl",
    "RelayConfig",
    "Setting",
    "SourceConfig",
    "load",
    "load_as",
]

"""What the daemon can be told, and how a file and flags tell it."""

from muxd.config.address import Address
from muxd.config.load import load
from muxd.config.settings import SETTINGS, Config, ConfigError, Setting, SourceConfig

__all__ = ["SETTINGS", "Address", "Config", "ConfigError", "Setting", "SourceConfig", "load"]

"""The config: a TOML file, overlaid by `STREAMNB_SECTION__KEY` variables."""

from streamnb.config.loading import load_config
from streamnb.config.sections import Config
from streamnb.config.servers import KafkaSection, StoreSection
from streamnb.config.shapes import EventsSection

__all__ = ["Config", "EventsSection", "KafkaSection", "StoreSection", "load_config"]

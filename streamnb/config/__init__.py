"""The config: a TOML file, overlaid by `STREAMNB_SECTION__KEY` variables."""

from streamnb.config.loading import load_config
from streamnb.config.sections import (
    Config,
    FeedbackSection,
    LogSection,
    MetricsSection,
    OutputSection,
    ReviewSection,
)
from streamnb.config.servers import KafkaSection, RegistrySection, ServeSection, StoreSection
from streamnb.config.shapes import EventsSection

__all__ = [
    "Config",
    "EventsSection",
    "FeedbackSection",
    "KafkaSection",
    "LogSection",
    "MetricsSection",
    "OutputSection",
    "RegistrySection",
    "ReviewSection",
    "ServeSection",
    "StoreSection",
    "load_config",
]

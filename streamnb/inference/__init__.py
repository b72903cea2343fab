"""Proposing a config from a file of labelled events."""

from streamnb.inference.proposal import Proposal, propose
from streamnb.inference.render import render

__all__ = ["Proposal", "propose", "render"]

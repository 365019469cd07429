"""How a data set is divided into training walks, galleries and probes."""

from gaittorch.protocols.definitions import PROTOCOLS, Protocol
from gaittorch.protocols.files import find_protocol

__all__ = ["PROTOCOLS", "Protocol", "find_protocol"]

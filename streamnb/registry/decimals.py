"""Decimals as Avro and Confluent's Protobuf type hold them."""

from decimal import Decimal

from streamnb.errors import InputError

_MOST_BYTES = 512
"""Over 1,200 digits. Converting more takes time in the square of the length."""


def decimal(unscaled: bytes, scale: int) -> Decimal:
    r"""A number from its digits in two's complement, and how many of them follow the point.

    >>> decimal(b"\x04\xe2", 2)
    Decimal('12.50')
    """
    if len(unscaled) > _MOST_BYTES:
        raise InputError(f"a decimal is longer than {_MOST_BYTES} bytes")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")

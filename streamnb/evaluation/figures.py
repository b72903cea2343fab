"""Numbers as the table and the report both write them."""


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def amount(value: float | None) -> str:
    """About four digits, without an exponent at any everyday size.

    >>> [amount(value) for value in (0.30218, 12.5, 123456.7, 2e-7, 0)]
    ['0.3022', '12.50', '123,457', '2e-07', '0.0000']
    """
    if value is None:
        return "-"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.3g}"
    return f"{value:,.{4 if abs(value) < 10 else 2 if abs(value) < 1000 else 0}f}"


def brief(value: float) -> str:
    """A round number in a few characters, for an axis.

    >>> [brief(value) for value in (0.30000000000000004, 2500, 1e4, 1.5e6, 2e-7)]
    ['0.3', '2,500', '10k', '1.5M', '2e-7']
    """
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.4g}{letter}"
    return f"{value:,.4g}".replace("e-0", "e-").replace("e+", "e")

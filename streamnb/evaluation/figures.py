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

"""Numbers and amounts of money as statements and spreadsheets write them.

price-parser 0.5 drops minus signs and reads 0.697 as 697. Babel takes 36 MB, and its strict parser
refuses brackets, currencies, and the Swiss and Indian groups of digits.
"""

import re

_CODES = (
    "usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sgd|hkd|krw|idr|thb|aed|zar|ngn|brl|mxn|ars|clp|"
    "cop|sek|nok|dkk|pln|czk|huf|ron|try|rub|uah|kr|zł|kč|rs|rp|tl|lei|руб|грн"
)
_CURRENCY = (
    r"(?:[a-z]{1,2}(?=[$¥]))?[$¢£¤¥฿円元원\u20a0-\u20c0]"
    rf"|\b(?:{_CODES})(?:\b(?!-[0-9]+$)\.?|(?=[0-9]+[.,]))"  # CAD-12 and RS4 are names.
)
_AMOUNT = re.compile(
    rf"((?:[-+(\s]|{_CURRENCY})*)([0-9.,](?:[0-9.,'’\s]*[0-9])?\.?)(e[-+]?[0-9]+|\s?%)?"
    rf"((?:[-)\s]|{_CURRENCY})*)"
)
_NO_CENTS = re.compile(r"(?<=[0-9][.,])--?(?![0-9])")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_WHOLE = "[0-9]*|[1-9][0-9]{0,2}(?:[%s '’][0-9]{3})+"
_INDIAN = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_DIGITS = {
    ".": re.compile(rf"({_WHOLE % ','}|{_INDIAN})(?:\.([0-9]*))?"),
    ",": re.compile(rf"({_WHOLE % '.'})(?:,([0-9]+))?"),
}
_USES_POINT = re.compile(r"^[-+−(]?[0-9.]+[-)%]?$|(?<!r)\$(?! [0-9]+\.).*[0-9]|[£¥₹].*[0-9]")
"""A bare 1.234, or a currency whose users write decimal points. Pesos are written `$ 1.234`."""


def readings(text: str) -> dict[str, str]:
    """The plain number that folded text stands for, under each decimal mark that it fits.

    >>> [readings(text) for text in ("(1,026.84)", "-2.618,58 €", "1.234", "5 kg")]
    [{'.': '-1026.84'}, {',': '-2618.58'}, {'.': '1.234', ',': '1234'}, {}]
    """
    text = _NO_CENTS.sub("00", text.replace("−", "-").replace("–", "-"))
    if not (amount := _AMOUNT.fullmatch(text)):
        return {}
    before, digits, exponent, after = amount.groups("")
    exponent = "e-2" if "%" in exponent else exponent
    sign = _SIGNS.get(re.sub(r"[^-+()]", "", before + after))
    return {
        mark: sign + re.sub("[^0-9]", "", parts[1]) + f".{parts[2]}" * bool(parts[2]) + exponent
        for mark, pattern in _DIGITS.items()
        if sign is not None and digits.strip(".") and (parts := pattern.fullmatch(digits))
    }


def usual(text: str) -> str | None:
    """The reading of a number that comes alone, if it leaves no doubt of a decimal point.

    >>> [usual(text) for text in ("$67,349", "1,169.5", "12.50-", "r$ 1.234", "1,5")]
    ['67349', '1169.5', '-12.50', None, None]
    """
    found = readings(text)
    return found.get(".") if len(set(found.values())) == 1 or _USES_POINT.search(text) else None

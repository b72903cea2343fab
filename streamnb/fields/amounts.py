"""Amounts of money as statements and spreadsheets write them."""

import re

_CURRENCY = "(?:[a-zA-Z]{1,2}(?=[$¥]))?[$¢£¤¥฿\u20a0-\u20c0]"
_AMOUNT = re.compile(
    rf"(?P<before>(?:[-+−(\s]|{_CURRENCY})*)(?P<digits>[0-9.,](?:[0-9.,'’\s]*[0-9])?)"
    rf"(?P<after>(?:[-−)\s]|{_CURRENCY})*)"
)
_WITH_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]+)?")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}


def bare(text: str, decimal: str | None = None) -> str:
    """An amount without its currency, with a minus in front if it is negative; other text as it is.

    Those who write $, £, ¥ or ₹ first set thousands apart with commas, unless `decimal` says not.

    >>> [bare(text) for text in ("$67,349", "(26.84)", "-2.618,58 €", "12.50-", "5 kg")]
    ['67349', '-26.84', '-2.618,58', '-12.50', '5 kg']
    """
    if not (amount := _AMOUNT.fullmatch(text)):
        return text
    before, digits, after = amount.groups()
    if (sign := _SIGNS.get(re.sub(r"[^-+()]", "", (before + after).replace("−", "-")))) is None:
        return text
    if decimal is None and re.search("[$£¥₹]", before) and _WITH_THOUSANDS.fullmatch(digits):
        digits = digits.replace(",", "")
    return sign + digits

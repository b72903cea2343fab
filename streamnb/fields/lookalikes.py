"""Names that count as different, though whoever typed them probably meant one."""

import re
from collections.abc import Iterable

from streamnb.errors import quote
from streamnb.fields.values import canonical

_TYPED = str.maketrans("‘’“”‐‑–—", "''\"\"----")
_STRAY = re.compile(r"""^["']+|[.,;。"' ]+$|(?<=[^\W\d])[\s_-]+(?=[^\W\d])""")


def lookalikes(names: Iterable[str]) -> str | None:
    """A phrase about the first two names that differ only in punctuation, if any do.

    >>> lookalikes(["<=50K", ">50K", "<=50K."])
    "'<=50K' and '<=50K.' differ only in punctuation, and count as two"
    >>> lookalikes(["A+", "A-", "A", "-1", "1", "1-2", "12"])
    """
    seen: dict[str, str] = {}
    for name in names:
        bare = _STRAY.sub("", canonical(name).translate(_TYPED))
        if bare and (first := seen.setdefault(bare, name)) != name:
            return f"{quote(first)} and {quote(name)} differ only in punctuation, and count as two"
    return None

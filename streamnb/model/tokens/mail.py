"""What the sender of an email wrote: MIME words decoded, and quoted history dropped.

A label is undone by cleaning its text again, so these rules are part of the stored format. That is
why they are written here, and not taken from a reply parser whose next release may cut elsewhere.
"""

import re
from email.errors import HeaderParseError
from email.header import decode_header
from itertools import groupby
from typing import Any

_MIME_WORD = r"=\?[\w*.:-]{1,40}\?[bq]\?[^?\s]*\?="
_MIME_WORDS = re.compile(rf"{_MIME_WORD}(?:\s*{_MIME_WORD}){{0,99}}", re.IGNORECASE | re.ASCII)

_WROTE = (
    "wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev|kirjoitti|yazdı"
    "|napisał|napsal|писал|пишет|写道|寫道|書きました|작성"
)
_FROM = "from|von|de|da|van|från|fra|od|от|发件人|寄件者|差出人|보낸 ?사람"
_ORIGINAL = (
    "original|forwarded|ursprüngliche|weitergeleitete|d.origine|oorspronkelijk|reply above"
    "|исходное|原始邮件|元のメッセージ"
)
_QUOTED_LINE = re.compile(r"[ \t]*(?:>|&gt;|＞)")
_ATTRIBUTION = re.compile(rf"(?:{_WROTE})[^:：]{{0,100}}[:：]\s*$", re.IGNORECASE)
_HISTORY = re.compile(
    rf"""
    <blockquote\b | <div\b[^<>]{{0,80}}(?:gmail_quote|divRplyFwdMsg)
    | (?<!-)---{{1,40}}[^\n-]{{0,30}}(?:{_ORIGINAL.replace(" ", "[ ]")})[^\n-]{{0,30}}--
    # Outlook repeats the earlier message's headers.
    | ^[ *]{{0,4}}(?:{_FROM.replace(" ", "[ ]")})[ ]?[:：].{{1,200}}\n
      (?:[ *]{{0,4}}\w[\w -]{{0,15}}[:：].{{0,300}}(?:\n|\Z)){{2}}
    # An export may have joined the lines.
    | \bFrom:[ ].{{1,200}}?[ ]Sent:[ ]
    | (?P<joined>{_WROTE.replace(" ", "[ ]")})[^:\n]{{0,100}}:[ ]+(?:>|&gt;)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ON = r"\b(?:On|Am|Le|El|Em|Il|Op|Den) "
_DATED, _OPENING = re.compile(rf"{_ON}|.*[\d@]"), re.compile(rf"{_ON}.*\d")
_LAST_OPENING = re.compile(rf".*({_ON})", re.DOTALL)


def cleaned(values: list[Any], clean: str | None) -> list[Any]:
    r"""A field's values under a feature's option `clean`. What is no text stays as it is.

    >>> cleaned(["=?UTF-8?Q?Gr=C3=BC=C3=9Fe?=\n\nOn Monday, Ann wrote:\n> Hello", 7], "email")
    ['Grüße', 7]
    """
    if not clean:
        return values
    return [without_history(decoded(one)) if isinstance(one, str) else one for one in values]


def decoded(text: str) -> str:
    """With its MIME words, such as `=?UTF-8?B?SGk=?=`, as the text that they stand for."""
    return _MIME_WORDS.sub(_decode, text) if "=?" in text else text


def without_history(text: str) -> str:
    """A message that is all quotation, as one that is passed on without a word, stays whole."""
    own = text.replace("\r\n", "\n")
    history = _HISTORY.search(own)
    if history and not history.start() and history[0].endswith("\n"):  # Its own headers.
        history = _HISTORY.search(own, history.end())
    if history:
        end = history.start()
        opening = history["joined"] and _LAST_OPENING.match(own, max(end - 200, 0), end)
        own = own[: opening.start(1) if opening else end].rstrip("_ \n")
    runs = groupby(own.split("\n"), lambda line: bool(_QUOTED_LINE.match(line)))
    blocks = [(is_quoted, list(lines)) for is_quoted, lines in runs]
    kept: list[str] = []
    for place, (is_quoted, lines) in enumerate(blocks):
        is_last = place == len(blocks) - 1
        if not is_quoted:
            kept += _before_attribution(lines, is_last)
    return "\n".join(kept).strip() or text


def _before_attribution(lines: list[str], is_last: bool) -> list[str]:
    """What follows a line such as "On Monday, Ann wrote:" is history, even if it is not marked."""
    for place, line in enumerate(lines):
        if len(line) < 300 and _ATTRIBUTION.search(line):
            is_wrapped = place and _OPENING.match(lines[place - 1]) and not _OPENING.match(line)
            opens_quote = not is_last and not "".join(lines[place + 1 : place + 4]).strip()
            if is_wrapped or opens_quote or _DATED.match(line):
                return lines[: place - bool(is_wrapped)]
    return lines


def _decode(words: re.Match[str]) -> str:
    try:
        parts = decode_header(" ".join(re.findall(_MIME_WORD, words[0], re.IGNORECASE)))
        return "".join(data.decode(_codec(charset), "replace") for data, charset in parts)
    except (HeaderParseError, LookupError, ValueError):
        return words[0]


def _codec(charset: str | None) -> str:
    """A charset may carry a language, and mail that says GB2312 is mostly in its superset."""
    name = (charset or "ascii").partition("*")[0]
    return "gb18030" if name == "gb2312" else name

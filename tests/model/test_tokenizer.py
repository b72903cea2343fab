import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb.fields.values import fold
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.vocabulary import Vocabulary
from streamnb.model.tokens import characters
from streamnb.model.tokens.tokenizer import prepare, tokenize, with_ngrams, without_symbols


def tokens(value, tokenizer="words", ngrams=1):
    return [
        token.decode()
        for token in with_ngrams(tokenize([prepare(value)], tokenizer), ngrams).to_bytes()
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't STOP_me, 24/7!", ["don", "t", "stop_me", "24", "7"]),
        ("Ｆｕｌｌ ﬁne Straße cafe\u0301", ["full", "fine", "strasse", "café"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("ดื่ม", ["ดื่", "ม", "ดื่ม"]),
        ("مَرْحَبًا بِكَ", ["مرحبا", "بك"]),
        ("很好吃，ok吃", ["很", "好", "很好", "吃", "好吃", "ok", "吃"]),
        ("カード 한글", ["カ", "ー", "カー", "ド", "ード", "한", "글", "한글"]),
        ("a" * 256 + " " + "b" * 257, ["a" * 256]),
        ("nul\0byte ❤️", ["nul", "byte"]),
        (["Ready made", "", "好吃"], ["ready made", "好吃"]),
    ],
)
def test_words(text, expected):
    assert tokens(text) == expected


@pytest.mark.parametrize("text", ["น้ำดื่ม", "مَرْحَبًا", "İı"])
def test_the_rules_of_format_1_keep_these_whole(text):
    assert tokenize([prepare(text, format_1=True)], format_1=True).to_bytes() == [
        fold(text).encode()
    ]


def test_other_tokenizers():
    assert tokens("Win $5!! ❤️", "symbols") == ["win", "$", "5", "!", "!", "❤"]
    assert tokens("Win $5!!\u2003好吃", "whitespace") == ["win", "$5!!", "好吃"]
    assert tokens("Hé y", "characters") == ["h", "é", " ", "y"]


def test_ngrams_stay_within_their_event():
    keys = with_ngrams(tokenize([b"a b c", b"", b"d"]), 3)
    assert keys.to_bytes() == [b"a", b"b", b"c", b"a b", b"b c", b"a b c", b"d"]
    assert keys.offsets.tolist() == [0, 6, 6, 7]


@given(st.lists(st.text(max_size=30), max_size=6))
def test_a_batch_is_cut_as_plain_python_cuts_each_text(texts):
    prepared = [prepare(text) for text in texts]
    for tokenizer, cut in (("whitespace", str.split), ("characters", list)):
        keys = tokenize(prepared, tokenizer)
        found = [token.decode() for token in keys.to_bytes()]
        assert [found[a:b] for a, b in itertools.pairwise(keys.offsets)] == [
            cut(text.decode()) for text in prepared
        ]


@given(st.lists(st.text("a好字 ,\u0301", max_size=12), max_size=6))
def test_words_characters_and_pairs_are_those_of_a_regular_expression(texts):
    expected = []
    for text in texts:
        last = None
        for match in re.finditer("a[a\u0301]*|([好字]\u0301*)", text):
            expected.append(match[0])
            if match[1] and last and last[1] and last.end() == match.start():
                expected.append(last[0] + match[0])
            last = match
    assert tokenize([text.encode() for text in texts]).to_bytes() == list(map(str.encode, expected))


@given(
    st.lists(
        st.text("aé_ 好!😍\u0301", max_size=12) | st.lists(st.text("a!", max_size=2)), max_size=6
    )
)
def test_the_words_are_the_symbols_tokens_less_the_symbols(values):
    texts = list(map(prepare, values))
    words, cut_once = tokenize(texts), without_symbols(tokenize(texts, "symbols"))
    assert (cut_once.to_bytes(), [*cut_once.offsets]) == (words.to_bytes(), [*words.offsets])


KEYS = st.builds(
    str.__add__, st.sampled_from(["", "a" * 6, "a" * 14]), st.text("a\0好", min_size=1, max_size=4)
).map(str.encode)


@given(st.lists(st.lists(KEYS, max_size=60), max_size=8))
def test_the_vocabulary_is_a_dict(batches):
    vocabulary, expected = Vocabulary(), {}
    for batch in batches:
        assert vocabulary.find(Keys.of(batch)).tolist() == [expected.get(k, -1) for k in batch]
        rows = vocabulary.add(Keys.of(batch))
        assert rows.tolist() == [expected.setdefault(key, len(expected)) for key in batch]
        assert vocabulary.keys(rows).to_bytes() == batch


def test_threads_that_tokenize_their_first_texts_at_once_share_one_table(monkeypatch):
    """One whose own table was never filled in would look its characters up for ever."""
    both = Barrier(2, timeout=10)

    def zeros(*shape):
        both.wait()
        return np.zeros(*shape)

    monkeypatch.setattr(characters, "_tables", {})
    monkeypatch.setattr(characters, "np", SimpleNamespace(zeros=zeros, uint8=np.uint8))
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(characters.parts, ["words"] * 2, [False] * 2)
    assert one is other is characters.parts("words", False)

"""Text in any script matches itself, however it was typed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb import Classifier
from streamnb.model.tokens.tokenizer import prepare, tokenize


def chance_of_first(first, second, probe, feature="text", **options):
    model = Classifier({"t": feature}, **options)
    copies = 25 if options.get("weigh") else 1  # The head needs 50 labels.
    model.learn_many([{"t": first}, {"t": second}] * copies, ["A", "B"] * copies)
    return model.predict_proba_one({"t": probe})["A"]


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "probe"),
    [
        ("รับเงินฟรีวันนี้", "พรุ่งนี้ประชุมกี่โมง", "กดรับเงินฟรี"),
        ("รับเงินฟรี" * 12, "พรุ่งนี้ประชุม" * 9, "รับเงินฟรี" * 12),
        ("ຮັບເງິນຟຣີ", "ມື້ອື່ນປະຊຸມ", "ກົດຮັບເງິນ"),
        ("ទទួលប្រាក់ឥតគិតថ្លៃ", "ថ្ងៃស្អែកប្រជុំគ្នា", "ចុចទទួលប្រាក់"),
        ("ငွေအခမဲ့ရယူပါ", "မနက်ဖြန်အစည်းအဝေး", "အခမဲ့ရယူ"),
        ("free prize", "team lunch", "fr\u200bee pri\u200bze"),
        ("free prize", "team lunch", "f\xadr\u2060e\ufe0fe p\U000e0041ri\u3164z\u202ee"),
        ("indirim", "toplantı", "İndirim"),
        ("indirim", "toplantı", "i\u0307ndirim"),
        ("toplantı", "indirim", "TOPLANTI"),
        ("مبروك", "اجتماع", "مبـــروك"),
        ("مبروك", "اجتماع", "مَبْرُوک"),
        ("أهلا", "اجتماع", "اهلا"),
        ("جائزة", "اجتماع", "جایزه"),
        ("שלום", "פגישה", "שָׁלוֹם"),
        ("500", "12", "٥٠٠"),
    ],
)
def test_the_probe_favours_the_first(first, second, probe, weigh):
    assert chance_of_first(first, second, probe, weigh=weigh) > 0.51


def test_the_same_holds_for_ready_tokens_and_with_case():
    assert chance_of_first(["free"], ["team"], ["fr\u200bee"]) > 0.6
    cased = {"type": "text", "case_sensitive": True}
    assert chance_of_first("Free", "free", "Fr\u200bee", cased) > 0.6


@pytest.mark.parametrize(("one", "other"), [("año", "ano"), ("мой", "мои"), ("काम", "कम")])
def test_marks_that_make_another_word_are_kept(one, other):
    assert chance_of_first(one, other, one) > 0.6


def test_emoji_are_evidence_under_weigh():
    assert chance_of_first("so 😍", "so 😡", "well😍", weigh=True) > 0.51
    assert chance_of_first("so ❤️", "so 😡", "❤", weigh=True) > 0.51


@given(st.text(max_size=20), st.integers(0, 20), st.sampled_from("\u200b\u200d\xad\ufe0f\u0640"))
def test_nothing_optional_changes_the_tokens(text, at, optional):
    texts = [prepare(text), prepare(text[:at] + optional + text[at:])]
    assert tokenize(texts[:1]).to_bytes() == tokenize(texts[1:]).to_bytes()

"""`clean = "email"`: what is kept of a message, and that every term reads just that."""

import base64
from email.header import Header

import pytest

from streamnb import Classifier
from streamnb.model.tokens.mail import cleaned
from tests.evaluation.support import stream, write, write_config

OWN = "My card has not come.\nPlease help"
HISTORIES = [
    "\n\nOn Monday, Support wrote:\n> old\n> > older",
    "\r\n\r\nOn Mon, 3 Mar 2025 at 10:02, Ann Lee <ann@example.org>\r\nwrote:\r\n\r\n> old",
    "\nOn 3 March 2025, Ann wrote:\nold, and not marked",
    "\n\nAm 03.03.2025 um 10:02 schrieb Ann Lee <ann@example.org>:\n>old",
    "\n\nLe 3 mars 2025, Ann a écrit :\n  > old",
    "\n\n在 2025年3月3日，Ann 写道：\n> old",
    "\n\nSupport wrote:\n&gt; old",
    "\n> old",
    "\n\n-----Original Message-----\nold",
    "\n\n-------- Ursprüngliche Nachricht --------\nold",
    "\n\n________________________________\nFrom: Ann\nSent: Monday\nTo: Bo\nSubject: Hi\n\nold",
    "\n\nVon: Ann\nGesendet: Montag\nAn: Bo\n\nold",
    " From: Ann Sent: Monday To: Bo old",
    " On Monday, Support wrote: > old > older",
    '<div class="gmail_quote">On Monday Ann wrote:<blockquote>old</blockquote></div>',
]


def clean(text):
    return cleaned([text], "email")[0]


@pytest.mark.parametrize("history", HISTORIES)
def test_quoted_history_is_dropped(history):
    assert clean(OWN + history) == OWN


def test_answers_below_and_between_quotations_are_kept():
    assert clean("On Monday, Ann wrote:\n> one?\nYes\n> two?\nNo") == "Yes\nNo"


@pytest.mark.parametrize(
    "text",
    [
        "> only a quotation",
        "-----Original Message-----\nFrom: Ann\nSent: Monday\nTo: Bo\n\npassed on with no word",
        "From: Ann\nTo: Bo\nSubject: Hi\n\na message with its own headers",
        "The bank wrote:\nyour card is blocked",
        "Is 3 > 2 =? Yes",
        "=?no-such-charset?Q?a?= =?utf-8?B?a?= =?hex?Q?a?=",
        ["> a", "list"],
        None,
    ],
)
def test_what_is_no_history_stays(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    ("text", "charset"),
    [
        ("Grüße aus Köln, " * 9 + "Bo", "iso-8859-1"),
        ("很好" * 40, "utf-8"),
        ("請求書", "iso-2022-jp"),
    ],
)
def test_mime_words_are_decoded(text, charset):
    assert clean(f"Re: {Header(text, charset).encode()} (2)") == f"Re: {text} (2)"


def test_a_character_may_be_split_between_two_words():
    halves = (base64.b64encode(half).decode() for half in (b"\xc3", b"\xbc"))
    assert clean("".join(f"=?utf-8?b?{half}?=" for half in halves)) == "ü"


@pytest.mark.parametrize("weigh", [True, False])
def test_the_model_is_that_of_the_clean_texts(weigh):
    events = stream(120)
    mails = [{"text": f"=?utf-8?q?{e['text'].replace(' ', '_')}?={HISTORIES[0]}"} for e in events]
    answers = []
    for feature, given in (("text", events), ({"type": "text", "clean": "email"}, mails)):
        model = Classifier({"text": feature}, weigh=weigh)
        model.learn_many(given, [event["label"] for event in events])
        answers.append(model.predict_proba_many(given))
    assert answers[0] == answers[1]


@pytest.mark.parametrize("cleans", [[{}, {"clean": "email"}], [{"clean": "email"}, {}]])
def test_it_cannot_change_on_a_trained_model(streamnb, cleans):
    for status, option in zip((0, 2), cleans, strict=True):
        write_config(features={"text": {"type": "text"} | option})
        output = streamnb("run", "--input", write("events.jsonl", stream(9)), status=status)
    assert "features.text: clean is" in output.err

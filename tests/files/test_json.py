import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb import limits
from streamnb.errors import InputError
from streamnb.transports.files import text
from streamnb.transports.files.fields import Fields
from streamnb.transports.files.jsonfiles import json_array
from tests.files.support import read, runs_of, save, values

EVENTS = [{"memo": 'é ]} \\" ,', "amount": 1.5, "tags": [[], {}]}, {"memo": "b\\", "amount": None}]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
SAME = {
    "lines": LINES,
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\t\n"),
    "byte-order mark": "\ufeff" + LINES.rstrip(),
    "joined gzips": b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(True)),
    "array": json.dumps(EVENTS),
    "indented array": "\ufeff" + json.dumps(EVENTS, indent=2),
    "trailing comma": json.dumps(EVENTS)[:-1] + ",\n]",
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
}


@pytest.mark.parametrize("chunk", [1, text.CHUNK_BYTES])
@pytest.mark.parametrize("name", ["data.jsonl", "data"])
@pytest.mark.parametrize("variant", SAME)
def test_json_is_known_by_its_content(tmp_path, monkeypatch, variant, name, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    assert read(save(tmp_path, SAME[variant], name)) == EVENTS


@pytest.mark.parametrize("content", ["", "\n", "[]", "[\n]\n"])
def test_an_empty_file_has_no_records(tmp_path, content):
    assert values(save(tmp_path, content, "data")) == []


def test_bad_lines_are_passed_on_as_they_are(tmp_path):
    lines = [b"oops", b'{"a": 1} ', b"[1]", b'{"a":']
    assert values(save(tmp_path, b"\n".join(lines), "data")) == lines


def test_a_bad_item_spoils_no_other(tmp_path):
    path = save(tmp_path, '[{"a":1}, 5, "x,y", {"a":\nnope}, [2], {"a":2}]', "data.json")
    assert values(path) == [b'{"a":1}', b"5", b'"x,y"', b'{"a": nope}', b"[2]", b'{"a":2}']


@pytest.mark.parametrize(
    ("content", "message"),
    [('[{"a":1}, {"a":2}', "cut short"), ('// May\n[\n{"a":1}]', "--skip-rows 1")],
)
def test_a_broken_array_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        values(save(tmp_path, content, "data.json"))


def test_a_line_that_is_not_utf8_stops_the_file_before_any_run_unless_it_is_kept(tmp_path):
    lines = [b'{"a":"%d"}' % n for n in range(20_000)] + [b'{"a":"caf\xe9"}', b"{}"]
    path = save(tmp_path, b"\n".join(lines), "data.jsonl")
    with pytest.raises(InputError, match=r"line 20001 is not UTF-8.*--encoding.*--rejects"):
        next(runs_of(path, Fields(), limit=1))
    assert values(path, keep_bad_lines=True) == lines
    assert values(path, encoding="latin-1")[-2] == '{"a":"café"}'.encode()


@pytest.mark.parametrize("layout", [b"%b\n%b\n%b", b"[%b,%b,%b]"])
def test_a_huge_record_is_cut_without_being_held(tmp_path, layout):
    huge = b'{"a":"' + b"x" * (12 << 20) + b'"}'
    path = save(tmp_path, layout % (b"{}", huge, b"{}"), "data")
    tracemalloc.start()
    found = values(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [b"{}", huge[: limits.EVENT_BYTES + 1], b"{}"]
    assert peak < 10 << 20


def test_runs_are_numbered_and_bounded(tmp_path):
    path = save(tmp_path, "{}\n" * 5 + f'{{"a":"{"x" * 900_000}"}}\n' * 7, "data.jsonl")
    runs = list(runs_of(path, Fields(), limit=5))
    assert [list(run.offsets) for run in runs] == [[1, 2, 3, 4, 5], [6, 7, 8], [9, 10, 11], [12]]


def test_a_field_that_no_record_has_is_warned_of_once(tmp_path, caplog):
    read(save(tmp_path, '{"memo": "a", "pay": {"amount": 1}, "Label": "x"}\n', "data.jsonl"))
    assert [message.split("the field ")[1] for message in caplog.messages] == [
        "'amount'; the nearest is 'pay.amount'",
    ]


def test_feedback_draws_no_warning(tmp_path, caplog):
    read(save(tmp_path, '{"id": 1, "label": "x"}\n', "data.jsonl"))
    assert not caplog.messages


words = st.text('a"\\[]{},é', max_size=5)
nested = st.recursive(
    words, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=5
)


@given(st.lists(nested, max_size=4), st.integers(1, 9))
def test_an_array_splits_alike_wherever_its_chunks_end(items, size):
    data = json.dumps(items, indent=1)
    batches = json_array(data[at : at + size] for at in range(0, len(data), size))
    assert [json.loads(value) for batch in batches for value in batch] == items

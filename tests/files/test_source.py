import gzip
import json
import os
from contextlib import closing, contextmanager

import pytest

from streamnb.errors import InputError, UnsafeError
from streamnb.transports.files import FileSource, Reader, ReadOptions
from streamnb.transports.files.fields import Fields
from tests.files.support import CONFIG, TEXT_CONFIG, save


class Positions(dict):
    def positions(self):
        return dict(self)

    def advance(self, moves):
        for stream, move in moves.items():
            assert self.get(stream) == move.old
            self[stream] = move.new


def lines(count):
    return "".join(f'{{"text": "{n}"}}\n' for n in range(1, count + 1))


@contextmanager
def opened(path, store, config=TEXT_CONFIG, **flags):
    with closing(Reader(path, ReadOptions(**flags), Fields.of(config))) as reader:
        yield FileSource(reader, store)


def step(source, store):
    """Learn a batch as the worker would, and give the numbers of the records that were new."""
    if (runs := source.poll(3)) is None:
        return None
    [run] = runs
    new = [offset for offset in run.offsets if offset >= run.learn_from]
    moves = source.moves(runs, len(run.offsets) if new else 0)
    store.advance(moves)
    source.done(runs, moves)
    return new


def load(path, store, *args, **flags):
    with opened(path, store, *args, **flags) as source:
        return [offset for new in iter(lambda: step(source, store), None) for offset in new]


@pytest.fixture
def store():
    return Positions()


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, lines(7), "data.jsonl")


def test_a_copy_in_any_wrapping_learns_nothing(tmp_path, path, store, caplog):
    assert load(path, store) == [1, 2, 3, 4, 5, 6, 7]
    copy = save(tmp_path, gzip.compress(lines(7).replace("\n", "\r\n\r\n").encode()), "copy.gz")
    assert load(copy, store) == []
    with opened(copy, store) as source:
        assert source.already_learned == 7
    assert not caplog.messages


def test_an_interrupted_load_resumes(path, store):
    with opened(path, store) as source:
        step(source, store)
    assert load(path, store) == [4, 5, 6, 7]


def test_appended_rows_are_learned_alone(path, store, caplog):
    load(path, store)
    for count, new in [(9, [8, 9]), (10, [10]), (7, [])]:
        path.write_text(lines(count))
        assert load(path, store) == new
    assert not caplog.messages


def test_a_half_written_line_is_learned_once_it_is_whole(path, store):
    path.write_text(lines(3)[:-5])
    with opened(path, store) as source:
        runs = source.poll(10)
        assert source.moves(runs, 0) == {}
        store.advance(source.moves(runs, 2))
    path.write_text(lines(4))
    assert load(path, store) == [3, 4]


def test_a_table_stays_the_same_file_when_the_config_changes(tmp_path, store):
    path = save(tmp_path, "Text;Memo;Amount\na;b;1,5\n")
    assert load(path, store, TEXT_CONFIG, decimal=",") == [1]
    assert load(path, store, CONFIG, decimal=",") == []


def test_rows_written_during_a_load_wait_for_the_next(path, store):
    with opened(path, store) as source:
        path.write_text(lines(9))
        assert list(iter(lambda: step(source, store), None)) == [[1, 2, 3], [4, 5, 6], [7]]
    assert load(path, store) == [8, 9]


def test_a_file_rewritten_during_a_load_is_reported(path, store):
    with opened(path, store) as source:
        path.write_text(lines(7).replace("4", "x"))
        with pytest.raises(UnsafeError, match="rewritten"):
            list(iter(lambda: step(source, store), None))


def test_a_retry_skips_what_another_load_learned_meanwhile(path, store):
    with opened(path, store) as source, opened(path, store) as other:
        runs = source.poll(3)
        step(other, store), step(other, store)
        source.retry(runs)
        assert source.poll(3)[0].values == runs[0].values
        assert list(iter(lambda: step(source, store), None)) == [[], [], [7]]


def test_a_retry_after_the_store_lost_records_stops(path, store):
    with opened(path, store) as source:
        step(source, store)
        runs = source.poll(3)
        store.clear()
        source.retry(runs)
        with pytest.raises(UnsafeError, match="run the load again"):
            source.poll(3)


def test_a_retry_after_records_that_taught_nothing_goes_on(path, store):
    with opened(path, store) as source:
        source.done(source.poll(3), {})
        source.retry(source.poll(3))
        assert step(source, store) == [4, 5, 6]


@pytest.fixture
def pipe(store):
    reading, writing = os.pipe()
    with (
        os.fdopen(writing, "wb", buffering=0) as writer,
        opened(f"/dev/fd/{reading}", store, CONFIG) as source,
    ):
        yield writer, source
    os.close(reading)


def arrival(source):
    while (runs := source.poll(100)) == []:
        pass
    if runs is None:
        return None
    assert source.moves(runs, 1) == {}
    source.done(runs, {})
    return runs[0]


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b'{"memo":"a","amount":"1"}\n{"memo":', b'"b","amount":"2"}\n'),
        (b'[{"memo":"a","amount":"1"}', b',{"memo":"b","amount":"2"}]'),
        (b'memo,amount\ra,1\r"b', b'",2\r\n'),
    ],
)
def test_a_pipe_gives_each_record_as_it_comes(pipe, first, second):
    writer, source = pipe
    assert source.poll(100) == []
    writer.write(first)
    assert arrival(source).values == [b'{"memo":"a","amount":"1"}']
    assert source.poll(100) == []
    writer.write(second)
    assert arrival(source).values == [b'{"memo":"b","amount":"2"}']
    writer.close()
    assert arrival(source) is None


@pytest.mark.timeout(20)
def test_on_a_pipe_what_needs_a_flag_is_a_bad_record(pipe):
    writer, source = pipe
    writer.write(b"memo;amount\na;1.234\nb;1,500\ncaf\xe9;2\nd;3\n")
    run = arrival(source)
    assert run.values[:3] == [b"a;1.234", b"b;1,500", b"caf\xe9;2"]
    assert list(run.problems) == [0, 1, 2]
    assert "--decimal" in run.problems[0]
    assert "--encoding" in run.problems[2]
    writer.write(b"e;1,5\nf;1.234\n")
    assert [json.loads(value)["amount"] for value in arrival(source).values] == ["1.5", "1234"]


@pytest.mark.timeout(20)
def test_a_pipe_that_fails_first_gives_up_its_good_records(pipe):
    writer, source = pipe
    writer.write(b'[{"memo":"a"}, {"me')
    assert arrival(source).values == [b'{"memo":"a"}']
    writer.close()
    with pytest.raises(InputError, match="cut short"):
        arrival(source)

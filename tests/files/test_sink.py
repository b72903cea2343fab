import csv
import gzip
import json
import os

import pytest

from streamnb.errors import ConfigError, StreamnbError
from streamnb.transports.files import FileSink
from streamnb.transports.files.output import atomic_write, refuse_overwrite
from tests.files.support import CONFIG, save


def sink(output=None, rejects=None, review=None, inputs=()):
    return FileSink(output, rejects, review, CONFIG, inputs)


def test_standard_output_gets_only_predictions(capsysbinary):
    files = sink()
    files.publish("predictions", [b"{}", b'{"id":2}'])
    files.publish("dead_letters", [b'{"reason":"x"}'])
    assert capsysbinary.readouterr().out == b'{}\n{"id":2}\n'
    files.close(True)


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_a_table_is_safe_and_has_columns_for_late_classes(tmp_path, name, separator):
    files = sink(tmp_path / name)
    for message in [
        {"id": "=1+1", "predicted": None, "probabilities": {}, "model": "m"},
        {"id": " @x", "predicted": "-1", "probabilities": {"-1": 0.1 + 0.2, "=é,\n": 0.7}},
        {"id": -3, "=key": "\t+2", "risks": {"go": 0.5}},
    ]:
        files.publish("predictions", [json.dumps(message).encode()])
    files.close(True)
    assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert [{key: cell for key, cell in row.items() if cell} for row in rows] == [
        {"id": "'=1+1", "model": "m"},
        {
            "id": "' @x",
            "predicted": "-1",
            "probabilities.-1": "0.30000000000000004",
            "probabilities.=é,\n": "0.7",
        },
        {"id": "-3", "'=key": "'\t+2", "risks.go": "0.5"},
    ]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_failed_run_keeps_the_old_output_and_the_new_rejects(tmp_path, name):
    old = "id,status,predicted,decision", "id,why"
    output, review = save(tmp_path, old[0], name), save(tmp_path, old[1], "review.csv")
    files = sink(output, tmp_path / "rejects.gz", review)
    files.publish("predictions", [b"{}"])
    files.publish("dead_letters", [b'{"reason":"x"}'])
    files.close(False)
    assert (output.read_text(), review.read_text()) == old
    assert gzip.decompress((tmp_path / "rejects.gz").read_bytes()) == b'{"reason":"x"}\n'
    assert len(list(tmp_path.iterdir())) == 3


def test_predictions_from_a_pipe_show_at_once_and_survive_a_failure(tmp_path):
    files = sink(tmp_path / "out.jsonl", inputs=["-"])
    files.publish("predictions", [b"{}"])
    assert (tmp_path / "out.jsonl").read_text() == "{}\n"
    files.close(False)
    assert (tmp_path / "out.jsonl").read_text() == "{}\n"


def test_a_clean_run_leaves_no_stale_rejects(tmp_path):
    rejects = save(tmp_path, '{"reason": "x", "message": "y"}', "rejects.jsonl")
    sink(os.devnull, rejects, os.devnull).close(True)
    assert rejects.read_text() == ""


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_not_overwritten_through_a_link(tmp_path, link):
    data = save(tmp_path, "precious")
    link(data, tmp_path / "other")
    with pytest.raises(ConfigError, match="would overwrite"):
        refuse_overwrite(tmp_path / "other", [data])
    with pytest.raises(ConfigError, match="would overwrite"):
        sink(rejects=tmp_path / "other", inputs=[data])


def test_an_input_is_not_overwritten_through_a_redirection(tmp_path, monkeypatch):
    data = save(tmp_path, "precious")
    with data.open() as stdin, monkeypatch.context() as patch:
        patch.setattr("sys.stdin", stdin)
        with pytest.raises(ConfigError, match="would overwrite standard input"):
            refuse_overwrite(data, ["-"])


def test_outputs_must_differ_and_be_writable(tmp_path):
    with pytest.raises(ConfigError, match="two outputs"):
        sink(tmp_path / "a", tmp_path / ".." / tmp_path.name / "a")
    with pytest.raises(ConfigError, match="folder does not exist"):
        sink(tmp_path / "no" / "a")
    with pytest.raises(ConfigError, match="is a folder"):
        sink(tmp_path)


def test_an_atomic_write_is_whole_or_absent(tmp_path):
    path = save(tmp_path, "old", "model.json.gz")
    path.chmod(0o600)

    def fail():
        with atomic_write(path) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    with pytest.raises(StreamnbError, match=r"cannot write .*model.json.gz: No space left"):
        fail()
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
    with atomic_write(path) as file:
        file.write(b"new")
    assert gzip.decompress(path.read_bytes()) == b"new"
    assert path.stat().st_mode & 0o777 == 0o600

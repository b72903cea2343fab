import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb import limits
from streamnb.errors import ConfigError, InputError
from streamnb.transports.files import ReadOptions, text
from tests.files.support import TEXT_CONFIG, read, save

CLEAN = 'id,memo,amount,label\n1,"tea, café",1.5,ok\n2,"say ""hi""\nnow",-20,bad\n'
EVENTS = [
    {"id": "1", "memo": "tea, café", "amount": "1.5", "label": "ok"},
    {"id": "2", "memo": 'say "hi"\nnow', "amount": "-20", "label": "bad"},
]


def with_separator(separator):
    return CLEAN.replace(",", separator).replace(f"tea{separator}", "tea,")


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": with_separator(";"),
    "tabs": with_separator("\t"),
    "bars": with_separator("|"),
    "excel's hint": "sep=;\n" + with_separator(";"),
    "blank rows": "\n,,,\n\u3000\n" + CLEAN.replace("ok\n", "ok\n  \n,,,\n") + "\n\n",
    "spaces": 'id , memo , amount , label\n 1 , "tea, café" , 1.5 , ok \n' + CLEAN.split("ok\n")[1],
    "empty columns": CLEAN.replace("label", "label,,").replace("ok", "ok,,,"),
    "letter case": CLEAN.replace("id,memo,amount,label", "ID,Memo,AMOUNT,Label"),
    "order": 'label,amount,memo,id\nok,1.5,"tea, café",1\nbad,-20,"say ""hi""\nnow",2\n',
    "decimal comma": with_separator(";").replace("1.5", "1,5"),
    "joined exports": CLEAN.replace("ok\n", "ok\n\ufeffid,memo,amount,label\n"),
}


@pytest.mark.parametrize("chunk", [1, 7, text.CHUNK_BYTES])
@pytest.mark.parametrize("variant", SAME)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, monkeypatch, variant, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    assert read(save(tmp_path, SAME[variant])) == EVENTS


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}),
        (CLEAN.split("\n", 1)[1], "--columns", {"columns": "id,memo,amount,label"}),
        (with_separator("^"), "--separator", {"separator": "^"}),
    ],
)
def test_a_refusal_names_the_flag_that_settles_it(tmp_path, content, message, flags):
    path = save(tmp_path, content)
    with pytest.raises(InputError, match=message):
        read(path)
    assert read(path, **flags) == EVENTS


@pytest.mark.parametrize(
    ("cells", "decimal", "amounts"),
    [
        (["1,234"], ".", ["1234"]),
        (["1,234"], ",", ["1.234"]),
        (["1.234", "800"], ",", ["1234", "800"]),
        (["1.234", "800"], ".", ["1.234", "800"]),
    ],
)
def test_separators_in_numbers_are_never_guessed(tmp_path, cells, decimal, amounts):
    path = save(tmp_path, "memo;amount\n" + "".join(f"1,5;{cell}\n" for cell in cells))
    with pytest.raises(InputError, match=r"line \d: column 'amount'.*--decimal"):
        read(path)
    assert read(path, decimal=decimal) == [{"memo": "1,5", "amount": a} for a in amounts]


@pytest.mark.parametrize(
    "title",
    [
        "Payments, May\n\n",
        "Payments\n",
        '"Payments; all",,,\nBy,Ann,on,Monday\n,,,\n',
        "# a\n# b\n",
    ],
)
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("chunk", [1, text.CHUNK_BYTES])
def test_a_title_is_passed_over(tmp_path, monkeypatch, title, separator, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    path = save(tmp_path, title.replace(",", separator) + with_separator(separator) + "3\n")
    *events, (problem, _) = read(path)
    assert events == EVENTS
    assert problem.startswith(f"line {title.count(chr(10)) + 5}: ")


@pytest.mark.parametrize("title", ["Report,May\n", "Text\n", "Text,\nOf,May\n\n"])
def test_a_title_may_be_as_wide_as_the_table_or_name_its_only_field(tmp_path, title):
    path = save(tmp_path, f"{title}text,n\na,1\nb,2\n")
    assert read(path, TEXT_CONFIG) == [{"text": "a", "n": "1"}, {"text": "b", "n": "2"}]


def test_a_header_with_an_unnamed_column_is_no_title(tmp_path):
    path = save(tmp_path, ",text,by\nx,text,Al\n2,tea,Bo\n3,jam,Cy\n")
    assert [event["text"] for event in read(path, TEXT_CONFIG)] == ["text", "tea", "jam"]


def test_the_nearest_name_is_sought_below_a_title(tmp_path):
    with pytest.raises(InputError, match="the nearest is 'txt'"):
        read(save(tmp_path, "Report\ntxt,n\na,1\n"), TEXT_CONFIG)


def test_a_row_that_holds_the_name_of_a_field_is_not_taken_for_the_header(tmp_path):
    with pytest.raises(InputError, match=r"'text' is a value on line 2.*--columns"):
        read(save(tmp_path, "hello,ham\ntext,spam\nbye,ham\n"), TEXT_CONFIG)


def test_one_plain_fraction_shows_that_points_are_decimal(tmp_path):
    path = save(tmp_path, "memo;amount\na;1.234\nb;0.5\n")
    assert [event["amount"] for event in read(path)] == ["1.234", "0.5"]


def test_a_point_under_decimal_comma_is_a_bad_row(tmp_path):
    [(problem, original)] = read(save(tmp_path, "memo;amount\na;1.5\n"), decimal=",")
    assert "not a number with a decimal comma" in problem
    assert original == b"a;1.5"


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("cell", ['"open', '"Happy day" to you', 'a 5" disk'])
def test_a_stray_quote_is_text(tmp_path, separator, cell):
    lines = ["label,text", f"ham,{cell}", "spam,two", 'ham,"three"']
    path = save(tmp_path, "\n".join(lines).replace(",", separator))
    assert [event["text"] for event in read(path, TEXT_CONFIG)] == [cell, "two", "three"]


@pytest.mark.parametrize(
    "content",
    [
        'label,text\nham,"one\nspam,two\nham,a 5"\nspam,four\n',
        'text,label\n"one,ham\ntwo,spam\na 5",ham\nfour,spam\n',
        'id,text,label\n1,"one,ham\n2,two,spam\n3,a 5",ham\n4,four,spam\n',
        'id,text,label,by\n1,"one,ham,Al\n2,two,spam,Bo\n3,a 5",ham,Cy\n4,four,spam,Di\n',
        'text,amount,label\n"one,1,ham\ntwo,2,\na 5",3,ham\nfour,4,spam\n',
        'by\ttext\nAl\t"one\nBo\ttwo\nCy\ta 5"\nDi\tfour\n',
    ],
)
def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path, content):
    path = save(tmp_path, content)
    with pytest.raises(InputError, match=r"line 2.*--quotes none"):
        read(path, TEXT_CONFIG)
    texts = [event["text"] for event in read(path, TEXT_CONFIG, quotes="none")]
    assert texts == ['"one', "two", 'a 5"', "four"]
    assert len(read(path, TEXT_CONFIG, quotes="standard")) == 2


def test_a_letter_with_commas_on_each_line_is_one_cell(tmp_path):
    path = save(tmp_path, 'label,text\nham,"Hi, Ann\nthanks, Bo"\nspam,two\n')
    assert [event["text"] for event in read(path, TEXT_CONFIG)] == ["Hi, Ann\nthanks, Bo", "two"]


def test_an_address_that_starts_like_a_row_is_one_cell(tmp_path):
    address = "Flat 2, Block B\n12, High Street"
    path = save(tmp_path, f'id,text,label\n1,"{address}",ham\n2,b,ham\n3,c,ham\n')
    assert [event["text"] for event in read(path, TEXT_CONFIG)] == [address, "b", "c"]


@pytest.mark.parametrize(
    ("amounts", "warned"),
    [("2.180 514", True), ("2.180 514 0.5", False), ("0.697 1", False), ("2.180 3.500", False)],
)
def test_what_may_be_thousands_points_draws_a_warning(tmp_path, caplog, amounts, warned):
    rows = "".join(f"a\t{amount}\n" for amount in amounts.split())
    path = save(tmp_path, f"memo\tamount\n{rows}")
    read(path, decimal=".")
    assert not caplog.text
    assert [event["amount"] for event in read(path)] == amounts.split()
    assert ("'2.180' is 2.180 with --decimal . and 2180" in caplog.text) == warned


def test_a_quote_with_no_clear_reading_stops_the_file_or_only_its_row(tmp_path):
    path = save(tmp_path, 'label,text\nham,"one, two\nspam,three\n')
    with pytest.raises(InputError, match="line 2: a quote is stray"):
        read(path, TEXT_CONFIG)
    bad, good = read(path, TEXT_CONFIG, keep_bad_lines=True)
    assert (bad[1], good["text"]) == (b'ham,"one, two', "three")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("ham,one,two", "3 cell(s) and the header 2"),
        ("ham", "1 cell(s) and the header 2"),
        ("ham," + "x" * limits.EVENT_BYTES, "longer than"),
    ],
    ids=["wide", "narrow", "long"],
)
def test_a_bad_row_keeps_its_bytes_and_spares_its_neighbours(tmp_path, row, problem):
    first, bad, last = read(save(tmp_path, f"label,text\na,1\n{row}\nb,2\n"), TEXT_CONFIG)
    assert (first["text"], last["text"]) == ("1", "2")
    assert bad[0].startswith("line 3: ")
    assert problem in bad[0]
    assert bad[1] == row.encode()[: limits.EVENT_BYTES + 1]


def test_an_absent_feature_is_named_with_the_nearest(tmp_path):
    with pytest.raises(InputError, match="no column 'amount'; the nearest is 'amout'"):
        read(save(tmp_path, "id,memo,amout,label\n1,a,2,b\n"))


@pytest.mark.parametrize("column", ["label", "retract"])
def test_feedback_needs_no_features(tmp_path, column):
    assert read(save(tmp_path, f"ID,{column}\n7,true\n")) == [{"id": "7", column: "true"}]


def test_two_columns_for_a_field_that_takes_one_value_are_refused(tmp_path):
    with pytest.raises(InputError, match="2 columns are named 'amount'"):
        read(save(tmp_path, "memo,amount,amount\na,1,2\n"))


def test_a_single_column_is_not_split(tmp_path):
    path = save(tmp_path, 'text\none, two\n"three; four"\n')
    assert read(path, TEXT_CONFIG) == [{"text": "one, two"}, {"text": "three; four"}]


def test_a_wrapped_name_is_one_name(tmp_path):
    path = save(tmp_path, 'text,"sent\nby"\na,b\n')
    assert read(path, TEXT_CONFIG) == [{"text": "a", "sent by": "b"}]


def test_cells_under_no_name_are_left_out_with_one_warning(tmp_path, caplog):
    assert read(save(tmp_path, "text,,\na,,\nb,c,\n"), TEXT_CONFIG) == [{"text": t} for t in "ab"]
    [message] = caplog.messages
    assert "1 row(s) from line 3" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"PAR1\x15\x00", "Parquet"),
        (b"% Iris\n\n@RELATION iris\n@DATA\n1,a\n", "ARFF"),
        (b"__label__ham see you\n", "fastText"),
        (b"see you __label__ham\n", "fastText"),
        (b"<html><table><tr><td>memo", "HTML"),
        (b"ARROW1\0\0\xff", "Feather"),
    ],
)
def test_what_is_not_whole_text_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, content))


@pytest.mark.parametrize(
    "flags",
    [
        {"encoding": "klingon"},
        {"encoding": "base64"},
        {"separator": "ab"},
        {"decimal": "x"},
        {"quotes": "x"},
        {"dates": "x"},
        {"columns": ","},
        {"skip_rows": -1},
    ],
)
def test_a_bad_flag_is_named(flags):
    with pytest.raises(ConfigError, match="--" + next(iter(flags)).replace("_", "-")):
        ReadOptions(**flags)


cell = st.text('ab ,;\t"\né', max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cell, cell), max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([("text", "label"), *rows])
    path = save(tmp_path_factory.mktemp("table"), written.getvalue())
    assert [tuple(e.values()) for e in read(path, TEXT_CONFIG, quotes="standard")] == rows


def test_a_row_of_totals_is_pointed_out(tmp_path, caplog):
    read(save(tmp_path, CLEAN + "Total,,-18.5,\n"))
    assert "line 5 looks like a row of totals" in caplog.text

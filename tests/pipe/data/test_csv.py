"""A CSV file as people save it gives the clean rows, or a message that names the cause."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcore as fc
from featpipe._config.reading import ReadOptions
from featpipe._data.formats.csv_rows import CSV
from featpipe._data.formats.registry import read_headers

CLEAN = [[1.5, -2, 300], [0.25, 5, 6.125], [7, 0.008, -9], [4, 4, 1], [2, 1.75, 0]]
BODY = "1.5,-2,300\n0.25,5,6.125\n7,8e-3,-9\n4,4,1\n2,1.75,0\n"
HEAD = "a,b,c\n" + BODY


def european(text):
    return text.replace(",", ";").replace(".", ",")


def numbered(text, first):
    return "".join(f"{number if number >= 0 else first},{line}\n" for number, line in enumerate(text.splitlines(), -1))


@pytest.fixture
def parse(tmp_path):
    def parse(text, encoding="utf-8", **keys):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        (table,) = read_headers(str(tmp_path / "a.csv"), CSV, ReadOptions(**keys))
        batches = list(table.batches(None))
        parse.labels = [label for batch in batches for column in batch.labels for label in column]
        return np.vstack([batch.values for batch in batches])

    return parse


FORMS = {
    "no header": BODY,
    "a header": HEAD,
    "a byte-order mark": "\ufeff" + BODY,
    "CRLF": HEAD.replace("\n", "\r\n"),
    "CR": HEAD.replace("\n", "\r"),
    "no last line end": HEAD.strip(),
    "semicolons": HEAD.replace(",", ";"),
    "tabs": HEAD.replace(",", "\t"),
    "decimal commas": european(HEAD),
    "decimal commas and no header": european(BODY),
    "decimal commas in quotes": re.sub(r"[^;\n]+", r'"\g<0>"', european(HEAD)).replace(";", ","),
    "spaces": HEAD.replace(",", " , "),
    "a title": "Results, as of 2024\n\n" + HEAD,
    "a title that a spreadsheet padded": european("Results,,\nRows:,5,\n,,\n" + HEAD),
    "a title and no header": "Results\n" + BODY,
    "Excel's hint": "sep=;\n" + european(HEAD),
    "NumPy's header": "# " + HEAD,
    "units": HEAD.replace("c\n", "c\nmm,mm,mm\n"),
    "blank rows": "\n" + HEAD.replace("\n", "\n\n,,\n  \n"),
    "empty columns at the end": HEAD.replace("\n", ",,\n"),
    "an empty column at the start": "," + HEAD.replace("\n", "\n,"),
    "pandas' index": numbered(HEAD, ""),
    "pandas' index, saved twice": numbered(numbered(HEAD, "Unnamed: 0"), ""),
    "pandas' index and numbered columns": numbered("0,1,2\n" + BODY, ""),
    "pandas' numbered columns": "0,1,2\n" + BODY,
    "R's row names": numbered(HEAD, "").removeprefix(","),
    "a true minus": HEAD.replace(",-", ",−"),
    "all at once": "\ufeff" + european("Results\n\n" + numbered(HEAD, "") + ",,,\n").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_clean_rows(form, parse):
    assert_array_equal(parse(FORMS[form]), CLEAN)


@pytest.mark.parametrize(
    ("text", "message", "keys"),
    [
        (numbered(HEAD, "id"), "'id' of .* counts the rows", {"ignore": ["id"]}),
        (numbered(HEAD, "").split("\n", 1)[1], "column 0 of .* counts the rows", {"ignore": [0]}),
        ("400,410,420\n" + BODY, "line 1 .* may be a header or a row", {"header": True}),
        (HEAD.replace("\n", ",x\n"), "text such as 'x', not numbers, in the column 'x'", {"labels": "x"}),
        ("Rows,5\n" + BODY, "line 1 .*", {"skip_lines": 1}),
        ("1,2\n" + BODY, "line 1 .* has 2 cells, and other rows have 3", {"skip_lines": 1}),
        ("1.5,oops,3\n" + BODY, "line 1 .*", {"skip_lines": 1}),
        (HEAD + "Total,1,2\n", "'Total' in line 7, column 'a', .* is not a number", None),
        (HEAD + BODY + "29.5,17.516,596.25\n", "line 12 .* is the total of the rows above", None),
        (HEAD.replace("1.5", "#DIV/0!"), "'#DIV/0!' in line 2", None),
        ('a,b\n"1,200.5",1\n"2,300.5",2\n', "numbers such as '1,200.5' .* no thousands marks", None),
        (HEAD + "1,2,3,4\n", "line 7 .* has 4 cells", None),
        (HEAD + BODY * 50 + "1,,3\n", "'' in line 257, column 'b', .* is a missing value", None),
        (european(HEAD + BODY * 50) + "1.000;2;3\n", "'1.000' in line 257.* decimal mark ','", None),
        (european(HEAD) + "1.234,5;2;3\n", "'1.234,5' in line 7", None),
        (HEAD + "inf,2,3\n", "is not finite", None),
        ("one\ntwo\nthree\n", "no numbers in its first lines", None),
    ],
)
def test_a_message_names_the_cause_and_its_advice_works(text, message, keys, parse):
    with pytest.raises(fc.InputError, match=message):
        parse(text)
    if keys:
        assert_array_equal(parse(text, **keys), CLEAN)


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_that_may_count_thousands_is_not_guessed(mark, parse):
    text = f"a;b\n1{mark}250;7\n980;12{mark}500\n"
    with pytest.raises(fc.InputError, match=f"1{mark}250 in line 2 .* may be a fraction or count thousands"):
        parse(text)
    assert_array_equal(parse(text, decimal=mark), [[1.25, 7], [980, 12.5]])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(encoding, parse):
    with pytest.raises(fc.InputError, match="save it as UTF-8"):
        parse("é" + HEAD, encoding)


def test_labels_stay_text_and_missing_values_can_be_allowed(parse):
    rows = parse('word,a,b\n# 7,1.5,NA\n"a,\n""b""",,2\nnull,3,nan\n the,4,5\n', labels="word", mask_nan=True)
    assert_array_equal(rows, [[1.5, np.nan], [np.nan, 2], [3, np.nan], [4, 5]])
    assert parse.labels == ["# 7", 'a,\n"b"', "null", " the"]


@pytest.mark.parametrize("header", ["a,b,c,event", "a,b,c,event,note", "#,a,b,c", ",a,b,c", "Run 1\na,b,c,event"])
def test_a_header_may_name_columns_that_the_rows_leave_out(header, parse):
    assert_array_equal(parse(f"{header}\n{BODY}"), CLEAN)
    assert_array_equal(parse(f"{header}\n{BODY}", columns=["c", "a"]), np.array(CLEAN)[:, [2, 0]])


@pytest.mark.parametrize("n_before", [0, 50])
def test_a_few_rows_may_fill_such_a_column_once_a_key_says_what_it_is(n_before, parse):
    text = "a,b,c,event\n" + BODY * n_before + BODY.replace("-9", "-9,low battery")
    with pytest.raises(fc.InputError, match=r"has 4 cells, and other rows have 3; .* add 'event' to ignore") as caught:
        parse(text)
    assert not isinstance(caught.value, fc.DamagedFileError)
    for keys in ({"ignore": ["event"]}, {"columns": ["[abc]"]}, {"labels": "event"}):
        assert_array_equal(parse(text, **keys), CLEAN * (n_before + 1))
    assert parse.labels[-5:] == ["", "", "low battery", "", ""]


def test_a_header_that_fits_wins_over_a_longer_remark(parse):
    assert_array_equal(parse(f"a,b,c\nmade by Ann, Bo, Cy, Di\n{BODY}", columns=["a", "b", "c"]), CLEAN)


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("a,b\n1.5,2.5\n2.5,3.5\n3.5,4", 4),
        ("a,b\n1.50,2.50\n2.50,3.10\n3.50,4.25", 4.25),
        ("a,b\n1.50,250\n2.50,310\n3.50,4", 4),
        ('a,b\n"1.50","2.50"\n"2.50","3.10"\n"3.50","4"', 4),
        ("a,b\n1.50,2.50\n2.50,3.10\n3.50,nan", np.nan),
        ("a,b\n1.50,\n2.50,3.10\n3.50,", np.nan),
        ("a,b,\n1.50,2.50,\n2.50,3.10,\n3.50,4,", 4),
        ("a,b\n1.50,2.50\n2.50,3.10\n3.50,4\n  ", 4),
        ("b\n1.50\n3.10\n4.00", 4),
    ],
)
def test_a_whole_file_needs_no_last_line_break(text, last, parse):
    assert_array_equal(parse(text, mask_nan=True)[2:, -1], [last])


def test_a_last_number_that_is_too_short_for_its_format_is_refused_and_the_advice_works(parse):
    text = "a,b\n1.50,2.50\n2.50,3.10\n3.50,4.2"
    with pytest.raises(fc.DamagedFileError, match=r"ends in '4\.2', with fewer digits .* end it with a line break"):
        parse(text)
    assert parse(text + "\n")[-1, -1] == 4.2


@pytest.mark.parametrize("header", ["d,c,b,a,a", "d,c,b"])
def test_a_header_that_does_not_fit_is_not_dropped(header, parse):
    text = f"{header}\n" + BODY.replace("\n", ",0.5\n")
    with pytest.raises(fc.InputError, match=r"line 1 .* looks like a header.*header = false"):
        parse(text)
    assert_array_equal(parse(text, header=False)[:, :3], CLEAN)


@pytest.mark.parametrize("header", ["", "a,b,c\n"])
def test_first_rows_of_missing_values_are_rows(header, parse):
    assert_array_equal(parse(header + "NA,NA,NA\n" * 2 + BODY, mask_nan=True), [[np.nan] * 3] * 2 + CLEAN)


@pytest.mark.parametrize("text", ["404: Not Found", "error code: 1020\n", '[{"error": "denied"}]'])
def test_an_error_in_plain_words_is_no_header(text, parse):
    with pytest.raises(fc.DamagedFileError, match="error page"):
        parse(text)


def test_an_inch_mark_in_the_last_line_opens_no_quote(parse):
    lines = [f'{number}" pipe,{line}' for number, line in enumerate(BODY.splitlines())]
    assert_array_equal(parse("\n".join(["part,a,b,c", *lines]), labels="part"), CLEAN)

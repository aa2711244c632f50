import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radgloss.datasets.cells import MAX_TABLE_BYTES
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError
from radgloss.exports.rows import write_rows


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name).rows


@pytest.mark.parametrize(
    "text",
    [
        "ID,CUIs\n007,C01;C02\nb2,C03\n",
        "\ufeffID,CUIs\r\n007,C01;C02\r\nb2,C03",
        "ID,CUIs\r007,C01;C02\rb2,C03\r",
        "ID\tcuis\n007\tC01;C02\nb2\tC03\n",
        "007|C01;C02\nb2|C03\n",
        "007,C01;C02\nb2,C03\n",
        "007,C01,C02\nb2,C03\n",
        "007\t\tC01\tC02\nb2\t\tC03\n",
        'ID;CUIs\n007;"C01;C02"\nb2;C03\n',
        "ID;CUIs\n007;C01;C02\nb2;C03\n",
        "sep=;\nID;CUIs\n007;C01;C02\nb2;C03\n",
        "ImageCLEFmedical 2025 ID,Cuis\n007,C01;C02\nb2,C03\n",
        "Bild,Konzepte\n007,C01;C02\nb2,C03\n",
        "concepts,image_id\nC01;C02,007\nC03,b2\n",
        ",ID,CUIs\n0,007,C01;C02\n1,b2,C03\n",
        "0,007,C01;C02\n1,b2,C03\n",
        "My run, second try\n\nID,CUIs\n007,C01;C02\nb2,C03\n",
        "ID,CUIs,\n\n007,C01;C02,\n,,\nb2,C03,\n\n",
        " ID , CUIs \n 007 , c01 ; c02; \n b2 , C03;\n",
        "ID,CUIs\n007,\"['C01', 'C02']\"\nb2,['C03']\n",
        "ID\tCUIs\n007\tC01;C02\nb2\tC03\n".encode("utf-16"),
    ],
)
def test_concept_tables(tmp_path, text):
    assert [(row.id, row.cuis) for row in read(tmp_path, text)] == [("007", ("C01", "C02")), ("b2", ("C03",))]


@pytest.mark.parametrize(
    "text",
    [
        'ID,Caption\na1,"CT, 5 µm; axial"\na2,NA\n',
        'ID,Caption\na1,"CT, 5 µm; axial"\na2,NA\n'.encode("cp1252"),
        'ID, Caption\na1, "CT, 5 µm; axial"\na2, NA\n',
        "ID,Caption\na1,CT, 5 µm; axial\na2,NA\n",
        "a1|CT, 5 µm; axial\na2|NA\n",
        "a1\t CT, 5 µm; axial\na2\t NA\n",
        'image;text\na1;"CT, 5 µm; axial"\na2;NA\n',
    ],
)
def test_caption_tables(tmp_path, text):
    assert [(row.id, row.caption) for row in read(tmp_path, text)] == [("a1", "CT, 5 µm; axial"), ("a2", "NA")]


def test_spaces_inside_a_quoted_cell_stay(tmp_path):
    assert read(tmp_path, 'ID,Caption\na1, "x"" \n, ""y" \n')[0].caption == 'x" \n, "y'


def test_formats_without_quoting_keep_their_quote_marks(tmp_path):
    rows = read(tmp_path, 'a1|"Halo" sign\na2|A 3" nail\n')
    assert [row.caption for row in rows] == ['"Halo" sign', 'A 3" nail']


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("ID,CUIs\n", "no rows"),
        ("ID,CUIs\na,C01\n,C02\n", "line 3: has no id"),
        ("ID,CUIs\na,C01\nb,liver\n", "line 3: 'LIVER'"),
        ('ID,Caption\na,"never closed\nb,text\n', "line 2: broken quoting"),
        (b"PK\x03\x04\0\0\0\0binary", "not a text table"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"table\.csv.*{cause}"):
        read(tmp_path, text)


def test_a_table_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "huge.csv")


def test_a_parquet_table_has_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("radgloss.datasets.tables.MAX_TABLE_BYTES", 1000)
    write_rows(tmp_path / "run.parquet", [{"id": "a", "caption": "long " * 1000}], {})
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "run.parquet")


_TEXT = st.text(st.sampled_from("ab1 ,;|\t\"'=+-@\n\u2028é胸"), min_size=1, max_size=12).filter(
    lambda t: t == t.strip()
)


@given(st.lists(_TEXT, min_size=1, max_size=5), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_what_the_csv_module_writes_reads_back(tmp_path, captions, separator, ending):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows([("ID", "Caption"), *enumerate(captions)])
    assert [row.caption for row in read(tmp_path, text.getvalue())] == captions


@given(st.dictionaries(_TEXT, _TEXT, min_size=1, max_size=4), st.sampled_from([".csv", ".jsonl", ".parquet"]))
def test_our_own_files_read_back_and_hold_no_formula(tmp_path, captions, suffix):
    out, concepts = tmp_path / f"run{suffix}", [{"cui": "C01", "name": "=name", "score": 0.5}]
    write_rows(out, [{"id": id_, "concepts": concepts, "caption": text} for id_, text in captions.items()], {})
    assert {row.id: row.caption for row in read_table(out).rows if row.cuis == ("C01",)} == captions
    if suffix == ".csv":
        with out.open(newline="", encoding="utf-8") as file:
            assert not any(cell.startswith(tuple("=+-@\t\r")) for row in csv.reader(file) for cell in row)


_PIECES = st.sampled_from(
    ["ID", "CUIs", "Caption", "C01", "a1", ",", ";", "|", "\t", "\n", "\r", '"', " ", "{", "}", "0"]
)


@given(st.lists(_PIECES).map("".join) | st.binary(), st.sampled_from(["t.csv", "t.jsonl", "t.parquet", "t.zip"]))
def test_any_content_gives_rows_or_an_input_error(tmp_path, content, name):
    try:
        rows = read(tmp_path, content, name)
    except InputError as error:
        assert name in str(error)
    else:
        assert all(row.id for row in rows)

import csv
import io
import unicodedata

import openpyxl
import pytest
from helpers import inspect, labels_in, write_images
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from semifed import SemifedError
from semifed.data.tables import write_sheet

CLEAN = {
    "images/été.png": "café",
    "images/b.png": "thé, vert",
    "images/c.png": None,
    "images/d.png": "café",
}
ROWS = [["image", "label"], *([name, label or ""] for name, label in CLEAN.items())]


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "data", *CLEAN)


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def with_paths(change):
    return as_text([ROWS[0], *([change(name), label] for name, label in ROWS[1:])]).encode()


def sheet(folder, text, name="labels.csv"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


RESAVED = {
    "clean": as_text(ROWS).encode(),
    "semicolons": as_text(ROWS, delimiter=";").encode(),
    "tabs": as_text(ROWS, delimiter="\t").encode(),
    "all quoted": as_text(ROWS, quoting=csv.QUOTE_ALL).encode(),
    "mark and CRLF": as_text(ROWS, lineterminator="\r\n").encode("utf-8-sig"),
    "CR": as_text(ROWS, lineterminator="\r").encode(),
    "Excel on Windows": as_text(ROWS, delimiter=";", lineterminator="\r\n").encode("cp1252"),
    "Excel's Unicode text": as_text(ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "separator line": ("sep=;\n" + as_text(ROWS, delimiter=";")).encode(),
    "empty rows": as_text([[], ["", ""], ROWS[0], [], *ROWS[1:], ["", ""]]).encode(),
    "a title": as_text([["Labels", "March"], [], *ROWS]).encode(),
    "a title with commas": ("Labels, final, v2\n" + as_text(ROWS, delimiter=";")).encode(),
    "no header": as_text(ROWS[1:]).encode(),
    "other headers": as_text([[" File Name ", "CLASS"], *ROWS[1:]]).encode(),
    "foreign headers": as_text([["Bild", "Sorte"], *ROWS[1:]]).encode(),
    "moved columns": as_text(
        [["", n or "", label, "x", name] for n, (name, label) in enumerate(ROWS)]
    ).encode(),
    "decomposed": unicodedata.normalize("NFD", as_text(ROWS))
    .encode()
    .replace(b"cafe\xcc\x81", "café".encode(), 1),
    "back-slashes": with_paths(lambda name: ".\\" + name.replace("/", "\\")),
    "another machine's paths": with_paths(lambda name: "C:\\Data\\" + name.replace("/", "\\")),
    "no folder": with_paths(lambda name: name.removeprefix("images/")),
    "no folder or extension": with_paths(lambda name: name[7:-4]),
    "upper case": with_paths(str.upper),
}


@pytest.mark.parametrize("way", RESAVED)
def test_a_resaved_sheet_reads_the_same(folder, way):
    (folder / "labels.csv").write_bytes(RESAVED[way])
    assert labels_in(folder) == labels_in(folder / "labels.csv") == CLEAN
    assert inspect(folder)["skipped"] == []


def test_a_workbook_with_a_cover_sheet_and_numbers(tmp_path):
    write_images(tmp_path, "007.png", "008.png", "009.png")
    workbook = openpyxl.Workbook()
    workbook.active.append(["About these labels"])
    labels = workbook.create_sheet("labels")
    for row in (["Title"], [], ["id", "grade"], [7, 8], [8, 9.0], [9, None]):
        labels.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    assert labels_in(tmp_path, image_column="id") == {
        "007.png": "8",
        "008.png": "9",
        "009.png": None,
    }


def test_another_encoding_can_be_named(folder):
    (folder / "labels.csv").write_bytes("image,label\nb,кот\n".encode("cp1251"))
    assert labels_in(folder, encoding="cp1251")["images/b.png"] == "кот"


def test_labels_are_text(tmp_path):
    write_images(tmp_path, *(f"{name}.png" for name in "abcde"))
    found = inspect(sheet(tmp_path, "image,label\na,NA\nb,None\nc,0\nd,007\ne,\n"))
    assert found["classes"] == {"NA": 1, "None": 1, "0": 1, "007": 1}
    assert found["unlabelled"] == 1


def test_spellings_of_one_class(tmp_path):
    write_images(tmp_path, *(f"{name}.png" for name in "abcdef"))
    found = inspect(
        sheet(tmp_path, "image,label\na,Cat\nb,cat \nc,CAT\nd,caf\u00e9\ne,cafe\u0301\nf,Cat.\n")
    )
    assert found["classes"] == {"Cat": 4, "café": 2}


def test_clashes_and_missing_files_are_named_with_their_rows(folder):
    path = sheet(folder, "image,label\ngone,cat\nb,cat\nc,cat\n\nb.png,dog\nc,CAT\nd,dog\n")
    assert labels_in(path)["images/b.png"] is None
    assert inspect(path)["skipped"] == [
        {"path": "gone", "reason": "row 2 of labels.csv has no image in the data folder"},
        {
            "path": "images/b.png",
            "reason": "labels.csv gives it the label 'cat' in row 3 and 'dog' in row 6, "
            "so it has none",
        },
    ]


def test_a_name_that_fits_two_files_labels_neither(folder):
    write_images(folder, "other/b.png")
    found = inspect(sheet(folder, "image,label\nb.png,cat\nc,cat\nd,dog\n"))
    assert found["labelled"] == 2
    assert "could be images/b.png or other/b.png" in found["skipped"][0]["reason"]


def test_a_row_cannot_reach_outside_the_folder(folder):
    outside = write_images(folder.parent, "secret.png", "b.png")
    path = sheet(folder, f"image,label\nc,cat\nd,dog\n../b.png,cat\n{outside / 'secret.png'},dog\n")
    found = inspect(path)
    assert (found["images"], found["labelled"], len(found["skipped"])) == (4, 2, 2)
    assert "points outside the data folder" in found["skipped"][0]["reason"]


def test_sites_splits_and_blank_values(folder):
    path = sheet(folder, "image,clinic,label,split\nb,North,cat,train\nc,north ,?,\nd,,dog,Test\n")
    found = inspect(path, partition="column:Clinic", unlabelled=["?"])
    assert {name: own["images"] for name, own in found["sites"].items()} == {
        "(no site)": 2,
        "North": 2,
    }
    assert found["splits"]["test"]["classes"] == {"dog": 1}
    assert any("add --unlabelled '?'" in warning for warning in inspect(path)["warnings"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,colour,shape\nb,red,round\n", "Name it with --label-column"),
        ("before,after,label\nb,c,x\nc,d,y\n", "Choose with --image-column"),
        ("image,label,label\nb,x,y\n", "2 columns called 'label'"),
        ("image,label\nb,green, tea\n", "Row 2 .* more cells than the header"),
        ('image,label\nb,x\nc,"y\nd,z\n', "stray quote"),
        ("image,label\nq,x\n", "names an image in the data folder"),
        ("path,label,confidence\nb,x,0.9\n", "predictions, which are not true labels"),
        ("path,proposed_label,notes\nb,x,y\n", "Name it with --label-column"),
        ("", "No cell"),
    ],
)
def test_an_ambiguous_sheet_gets_a_message(folder, text, message):
    with pytest.raises(SemifedError, match=message):
        inspect(sheet(folder, text))


def test_which_sheet_a_folder_uses(tmp_path):
    write_images(tmp_path, "cat/a.png", "dog/b.png")
    sheet(tmp_path, "path,label,confidence\na,dog,0.9\n", "predictions.csv")
    sheet(tmp_path, "item,cost\ntea,3\n", "expenses.csv")
    assert labels_in(tmp_path) == {"cat/a.png": "cat", "dog/b.png": "dog"}
    sheet(tmp_path, "image,label\na,fox\n")
    with pytest.raises(SemifedError, match="several sheets"):
        inspect(tmp_path)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_text_stays_text_in_what_we_write_and_comes_back_the_same(tmp_path, suffix):
    labels = {
        "=1+1.png": "=1+1",
        "b.png": "<b>x</b>",
        "@c.png": "-1",
        "d.png": "'+x",
        "e.png": "007",
    }
    path = write_images(tmp_path, *labels) / f"labels{suffix}"
    write_sheet(path, [("image", "label"), *labels.items()])
    assert labels_in(path) == labels
    if suffix == ".xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row} == {
            "s"
        }
    else:
        cells = path.read_text().replace("\t", ",").replace("\n", ",").split(",")
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_sheet_past_the_limit_is_refused_unread(folder):
    with (folder / "labels.csv").open("wb") as file:
        file.truncate(300 * 10**6)
    with pytest.raises(SemifedError, match="limit of 256 MB"):
        inspect(folder)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(
            [
                "image",
                "label",
                "split",
                "image_folder",
                "b",
                "c",
                "x",
                ",",
                ",",
                ";",
                "\n",
                "\n",
                '"',
                "\0",
                "../",
                "é",
            ]
        )
    )
)
def test_any_sheet_gives_a_result_or_a_clear_refusal(folder, pieces):
    try:
        labels = labels_in(sheet(folder, "".join(pieces)))
    except SemifedError:
        return
    assert labels.keys() == CLEAN.keys()


def test_a_sheet_beside_class_folders_never_overrides_them_in_silence(tmp_path):
    write_images(tmp_path, "cat/a.png", "dog/b.png", "fox/c.png")
    sheet(tmp_path, "file,photographer\na,studio\nb,archive\n")
    with pytest.raises(SemifedError, match=r"could be the folders \(cat, dog, fox\) or the column"):
        inspect(tmp_path)
    sheet(tmp_path, "file,label\na,cat\nb,dog\n")
    assert "differ on 1 image: fox/c.png" in inspect(tmp_path)["warnings"][0]


def test_a_test_folder_counts_where_the_split_is_blank_and_shared_groups_are_named(tmp_path):
    write_images(tmp_path, "train/a.png", "train/b.png", "test/c.png", "test/no-row.png")
    sheet(tmp_path, "image,label,split,patient\na,x,train,p1\nb,y,train,p2\nc,x,,p2\n")
    found = inspect(tmp_path, group_column="patient", unlabelled=["z"])
    assert found["splits"]["test"]["images"] == 2
    assert any("share 1 group" in w and w.endswith("p2.") for w in found["warnings"])
    assert "No label in labels.csv is z, which --unlabelled names." in found["warnings"]


def test_a_line_break_in_a_cell_does_not_count_against_the_limit_on_rows(folder, monkeypatch):
    monkeypatch.setattr("semifed.data.tables.MAX_IMAGES", len(ROWS))
    noted = [[*row, "two\nlines"] for row in ROWS]
    assert labels_in(sheet(folder, as_text(noted))) == CLEAN
    with pytest.raises(SemifedError, match="limit of 5 rows"):
        inspect(sheet(folder, as_text([*noted, noted[-1]])))


def test_a_workbook_past_the_limit_on_rows_is_refused_before_it_is_parsed(folder, monkeypatch):
    monkeypatch.setattr("semifed.data.tables.MAX_IMAGES", len(ROWS))
    write_sheet(path := folder / "labels.xlsx", ROWS)
    assert labels_in(path) == CLEAN
    write_sheet(path, [*ROWS, ROWS[-1]])
    monkeypatch.delattr("openpyxl.load_workbook")
    with pytest.raises(SemifedError, match="limit of 5 rows"):
        inspect(path)

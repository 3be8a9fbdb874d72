import csv
import io

from python_calamine import CalamineWorkbook

from apeportal.exports import tables

TEXTS = ["=1+1", " @SUM(A1)", "-2", "007", "1e5", "https://example.com", 'a,"b"\nc', "{=1}"]


def test_csv_defuses_formulas():
    rows = list(csv.reader(io.StringIO(tables.to_csv(["a"], [[*TEXTS, -2, None]]).decode("utf-8-sig"))))
    assert rows[1] == ["'=1+1", "' @SUM(A1)", "'-2", *TEXTS[3:], "-2", ""]


def test_xlsx_keeps_text_and_goes_on_to_another_sheet(monkeypatch):
    monkeypatch.setattr(tables, "ROWS_PER_SHEET", 2)
    data = tables.to_xlsx({"Hits": (["a"], iter([TEXTS, ["<r>&</r>", "x" * 40_000], [3]]))})
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    _, first, second = book.get_sheet_by_name("Hits", load_merged_cells=False).to_python()
    assert (first, second[0].strip(), second[1].endswith(tables.CUT)) == (TEXTS, "<r>&</r>", True)
    assert book.get_sheet_by_name("Hits 2", load_merged_cells=False).to_python() == [["a"], [3]]

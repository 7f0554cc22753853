"""An Excel workbook as tab-separated text."""

import io
import re
import zipfile

lazy import fastexcel

from starcast.errors import EmptySource, StarcastError, quote, unknown_name
from starcast.io.tabular.archives import ZIP_MAGIC, check_cells
from starcast.io.tabular.columns import Schema


def read_sheets(
    name: str, data: bytes, sheet: str | int | None, schema: Schema
) -> tuple[bytes, str]:
    """The text, and a sentence on which sheets it is from.

    By default it is the first visible sheet that holds anything, and any with the same first row.
    """
    try:
        if data.startswith(ZIP_MAGIC):
            _check_extents(name, zipfile.ZipFile(io.BytesIO(data)))
        book = fastexcel.read_excel(data)
        texts = {}
        for title in book.sheet_names if sheet is None else [_title(book.sheet_names, sheet)]:
            cells = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if cells.height and (cells.visible == "visible" or sheet is not None):
                texts[title] = cells.to_polars().write_csv(separator="\t", include_header=False)
    except fastexcel.FastExcelError, zipfile.BadZipFile:
        raise StarcastError(f"{name} is a damaged or locked workbook. Save it again.") from None
    if not texts:
        raise EmptySource(f"{name} is empty.")

    header = next(iter(texts.values())).partition("\n")[0] + "\n"
    taken = [title for title, text in texts.items() if text.startswith(header)]
    joined = header + "".join(texts[title].removeprefix(header) for title in taken)
    said = f"Read the sheet {' and '.join(map(quote, taken))}"
    if others := [title for title in texts if title not in taken]:
        said += (
            f", and not {' or '.join(map(quote, others))}: {schema.option('sheet', 'NAME')} chooses"
        )
    return joined.encode(), said


def _title(titles: list[str], sheet: str | int) -> str:
    """From a sheet's name, or its number from 1."""
    if sheet in titles:
        return str(sheet)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise unknown_name("sheet", str(sheet), titles)


def _check_extents(name: str, book: zipfile.ZipFile) -> None:
    """A sheet is read as a rectangle, so one stray cell far from the rest would fill the memory."""
    for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, book.namelist()):
        xml = book.read(member)
        columns = set(re.findall(rb'c r="([A-Z]{1,3})\d', xml))
        if not columns:
            continue
        last_column = max(columns, key=lambda letters: (len(letters), letters)).decode()
        last_row = max(map(int, re.findall(rb'c r="[A-Z]{1,3}(\d{1,9})', xml)))
        width = sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(last_column)))
        remedy = f"A sheet reaches the cell {last_column}{last_row}: clear any stray cells there"
        check_cells(name, width * last_row, len(xml), remedy)

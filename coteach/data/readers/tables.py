"""Opening a manifest of any kind as a table."""

from coteach.core.places import Place
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.cvat import open_cvat
from coteach.data.readers.delimited import open_delimited
from coteach.data.readers.json_records import open_json
from coteach.data.readers.spreadsheets import open_spreadsheet
from coteach.data.readers.suffixes import has_suffix
from coteach.data.readers.table import Table
from coteach.data.readers.text import encoding_of


def open_table(file: Place, options: TableOptions) -> Table:
    if has_suffix(file.name, suffixes.SPREADSHEETS):
        return open_spreadsheet(file, options)
    if has_suffix(file.name, suffixes.XML):
        return open_cvat(file)
    encoding = options.encoding or encoding_of(file)
    is_json = has_suffix(file.name, suffixes.JSON + suffixes.JSON_LINES)
    return open_json(file, encoding) if is_json else open_delimited(file, encoding, options)

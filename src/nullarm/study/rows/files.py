"""Opening a user's file."""

from pathlib import Path

from nullarm.errors import InputError

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"}


def check_file(path: Path, megabytes: int) -> None:
    if not path.is_file():
        state = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {state}. Check the path.")
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f'{path} is a spreadsheet workbook. Save the sheet as "CSV UTF-8" and use that.')
    if (size := path.stat().st_size) > megabytes * 1_000_000:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, and the limit is {megabytes:,} MB. "
            "Leave out the rows and columns that are not needed."
        )


def read_text(path: Path, megabytes: int) -> str:
    """The file as UTF-8, with its line ends and any byte-order mark as they are."""
    check_file(path, megabytes)
    remedy = 'Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
    try:
        text = path.read_bytes().decode("utf-8")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. {remedy}") from None
    if "\0" in text[:8]:
        raise InputError(f"{path} is not UTF-8 text. {remedy}")
    return text

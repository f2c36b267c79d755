"""Walk a folder tree lazily, in one fixed order, passing over what is no item."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import PurePath

from foresift.sources.item import Item
from foresift.sources.media.formats import identify, printable

_SYSTEM_NAME = re.compile(
    r"(?:\.|~\$).*|(?:eh)?thumbs\.db|desktop\.ini|icon\r|zbthumbnail\.info|__macosx|__pycache__"
    r"|\$recycle\.bin|system volume information|lost\+found|network trash folder|temporary items"
    # A NAS's thumbnails, bins and snapshots.
    r"|@(?:eadir|tmp|sharesnap|transcode|recently-snapshot)|[@#]recycle|#snapshot"
    # The catalogues and previews of Lightroom and iTunes.
    r"|.*\.(?:lrdata|lrcat(?:-\w+)?)|ipod photo cache",
    re.IGNORECASE | re.DOTALL,
)
_LIBRARIES = (
    ".photoslibrary",
    ".photolibrary",
    ".migratedphotolibrary",
    ".aplibrary",
    ".lrlibrary",
    ".cocatalog",
)
"""Apple Photos, iPhoto, Aperture, Lightroom and Capture One. All but their originals is previews and databases."""
_NEVER_ITEM = re.compile(
    r"(?:\.(?:thm|lrv|lrf|part|partial|crdownload|download|\w{2,4}_original|\w{2,4}_exiftool_tmp)|:zone\.identifier)$"
)
"""A camera's previews of a video, files still on their way, and ExifTool's backups. They may well hold a picture."""
TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".jsonl", ".ndjson")
CARD_FOLDER = r"[1-9]\d\d[A-Z_][A-Z\d_]{4}"
"""The pattern of the folders that a camera makes below DCIM on its card, such as 100RECNX."""
_NOTE_ENDINGS = frozenset(
    f".{ending}"
    for endings in (
        "xmp aae pp3 dop on1 srt vtt gpx kml wld jgw tfw nfo cue lrc readme license pkf asd reapeaks",
        "txt md rst rtf pdf doc docx odt html htm xml json yaml yml toml ini cfg log lnk url plist",
        "db db-wal db-journal sqlite ddb tdb md5 sha1 sha256 sfv zip gz tar 7z",
        "py ipynb r sh bat sift checkpoint lock tmp",
    )
    for ending in endings.split()
)
_NOTE_NAMES = ("readme", "license", "licence", "copying", "notice", "authors", "credits", "changelog")
_Entry = tuple[str, str, bool, bool]
"""A name, its path, and whether it is a folder and a link."""


def is_hidden(name: str, folder: str = "") -> bool:
    """Whether a file or folder of this name, in `folder`, belongs to the system or to a program, and is never read."""
    if folder.rstrip("/" + os.sep).lower().endswith(_LIBRARIES):
        return name.lower() not in ("originals", "masters")
    return _SYSTEM_NAME.fullmatch(name) is not None


def is_card_folder(name: str) -> bool:
    """Whether a camera made a folder of this name, so that it says nothing of the station."""
    return name.upper() == "DCIM" or re.fullmatch(CARD_FOLDER, name) is not None


def is_passed_over(path: str, tables: bool = False) -> bool:
    """Whether a file found in a folder is no item: hidden, a sidecar, a note, or a table beside photos.

    A picture, video or sound counts even under the name of a note. Tables count only with `tables`.
    """
    name = os.path.basename(path).lower()
    if is_hidden(name) or _NEVER_ITEM.search(name):
        return True
    if name.endswith(TABLE_ENDINGS):
        return not tables and identify(path) is None
    if name[name.rfind(".") :] in _NOTE_ENDINGS or (name.startswith(_NOTE_NAMES) and "." not in name):
        return identify(path) is None
    return False


def walk(folder: str, tables: bool = False) -> Iterator[Item]:
    """Give each file below `folder` as an undecoded item, depth first, sorted by name.

    Links are followed, but no folder is read twice. A folder that cannot be read is an error item.
    """
    return (item for item, _ in walk_with_folders(folder, tables))


def walk_with_folders(folder: str, tables: bool = False) -> Iterator[tuple[Item, tuple[str, ...]]]:
    """Walk as `walk` does, and give with each item the names of the folders between `folder` and it."""
    top = os.path.realpath(folder)
    roots = {top}  # The real paths of the top and of every folder entered through a link.
    stack: list[tuple[str, str, tuple[str, ...], Iterator[_Entry] | None]]
    stack = [(folder, top, (), None)]
    while stack:
        path, real, names, entries = stack.pop()
        try:
            entries = entries or iter(_entries(path))
        except OSError as error:
            yield Item(printable(path), error=f"Cannot read the folder: {error.strerror or error}."), names
            continue
        for name, child, is_folder, is_link in entries:
            if not is_folder:
                if not is_passed_over(child, tables):
                    yield _file_item(child, is_link), names
            elif (target := _enter(os.path.join(real, name), real, roots)) is not None:
                stack += [(path, real, names, entries), (child, target, (*names, printable(name)), None)]
                break


def _entries(path: str) -> list[_Entry]:
    with os.scandir(path) as found:
        shown = (entry for entry in found if not is_hidden(entry.name, path))
        return sorted((entry.name, entry.path, _is_folder(entry), entry.is_symlink()) for entry in shown)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _file_item(path: str, is_link: bool) -> Item:
    if is_link and not os.path.exists(path):
        return Item(printable(path), error="This link leads nowhere. Mend it or remove it.")
    return Item(printable(path), path)


def _enter(path: str, parent: str, roots: set[str]) -> str | None:
    """Give the real path of a folder to descend into, or None if the walk reaches it by another way."""
    target = os.path.realpath(path)
    if target in roots:
        return None
    if target == path:
        return target
    if PurePath(parent).is_relative_to(target):
        return None
    for above in (PurePath(target), *PurePath(target).parents):
        if str(above) in roots:
            return None
        if is_hidden(above.name, above.parent.name):
            break
    roots.add(target)
    return target

"""Find the files that a sheet names, however loosely it names them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence

from foresift.errors import ForesiftError, name_some
from foresift.sources.folders import is_hidden
from foresift.sources.media.formats import printable
from foresift.tree.taxonomy import fold

STILL_NAME = re.compile(r".+\.(?:jpe?g|png|hei[cf]|hif|avif|webp|tiff?|gif|bmp|jp2|p[bgpn]m)", re.IGNORECASE)
TIMED_NAME = re.compile(
    r".+\.(?:wav|flac|mp3|ogg|opus|m4a|aac|aiff?|mp4|mov|m4v|mkv|webm|avi|mts|mpe?g|wmv)", re.IGNORECASE
)
MEDIA_NAME = re.compile(f"{STILL_NAME.pattern}|{TIMED_NAME.pattern}", re.IGNORECASE)
"""Names that look like those of files. What a file really holds is told by its content."""
_NAMES_TRIED = 50
_FOLDERS_TRIED = 200


class Finder:
    """Finds files from one folder: with either slash, in any letter case or Unicode form, or without an ending."""

    def __init__(self, folder: str, media: re.Pattern[str] = MEDIA_NAME) -> None:
        self.folder, self._media = folder, media
        self._listings: dict[str, dict[str, str]] = {}

    def find(self, written: str) -> str | None:
        if not written or "\0" in written:
            return None
        slashed = written.replace("\\", "/")
        for spelling in (
            written,
            slashed,
            *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")),
        ):
            if os.path.lexists(path := self._join(spelling)) and not os.path.isdir(path):
                return path
        folder, name = os.path.split(self._join(slashed))
        found = self._listing(folder).get(fold(printable(name)))
        return found and os.path.join(folder, found)

    def share(self, names: Sequence[str]) -> float:
        """The share of these names that are found, judged by a sample."""
        tried = names[:: len(names) // _NAMES_TRIED + 1]
        return sum(self.find(name) is not None for name in tried) / max(len(tried), 1)

    def _join(self, written: str) -> str:
        # Names on disk are UTF-8 even where the locale says ASCII, as it may under cron.
        return os.path.join(self.folder, os.fsdecode(written.encode()))

    def _listing(self, folder: str) -> dict[str, str]:
        """A folder's media by folded name and by stem. Of a still and a clip with one stem, the still wins."""
        if folder not in self._listings:
            names = [name for name in _names_in(folder) if self._media.fullmatch(name)]
            names.sort(key=lambda name: (bool(STILL_NAME.fullmatch(name)), name))
            self._listings[folder] = {
                fold(printable(key)): name for name in names for key in (name.rpartition(".")[0], name)
            }
        return self._listings[folder]


def choose_finder(sheet: str, names: Sequence[str]) -> Finder:
    """Look from the sheet's own folder, or else from the one folder beside the sheet that has most of `names`."""
    own = Finder(os.path.dirname(sheet))
    if not names or own.share(names) >= 0.5:
        return own
    beside = (os.path.join(own.folder, name) for name in _names_in(own.folder))
    finders = [Finder(folder) for folder in beside if os.path.isdir(folder)][:_FOLDERS_TRIED]
    shares = [finder.share(names) for finder in finders]
    best = [finder for finder, share in zip(finders, shares, strict=True) if share >= max(0.5, *shares)]
    words = _words(os.path.splitext(os.path.basename(sheet))[0])
    folders = {finder: os.path.basename(finder.folder) for finder in best}
    alike = [finder for finder, name in folders.items() if words & _words(name)]
    if len(best) > 1 and len(alike) != 1:
        raise ForesiftError(
            f"{printable(sheet)}: its files could be those in {name_some(map(printable, folders.values()))}. "
            f"Say which, as in --column folder={printable(folders[best[0]])}."
        )
    return (alike or best or [own])[0]


def given_folder(beside: str, named: str | None) -> str | None:
    """The real folder that `--column folder=` names, from the sheet's folder `beside` or from here, if it names one."""
    folders = (os.path.normpath(os.path.join(beside, named)), named) if named else ()
    return next(filter(os.path.isdir, folders), None)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", fold(name)))


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder or ".") if not is_hidden(name))
    except OSError:
        return []

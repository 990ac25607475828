"""Inputs that name an image or a sound. They are users' text, so the configuration says what may be shown."""

import re
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from robust_agent.config.schema import Media

_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    **{f".{name}": f"audio/{name}" for name in ("wav", "flac", "ogg", "aac")},
    ".jpg": "image/jpeg",
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".opus": "audio/ogg",
}
"""Not SVG, which can hold scripts."""
_URL = re.compile(r"(https?://[^/?#\s\\]+)[^\s\\]*", re.IGNORECASE)
_INLINE = re.compile(r"data:(\w+/\w+);base64,[\w+/=]+", re.ASCII)
_LONGEST_PATH = 4096


class Medium(NamedTuple):
    kind: Literal["image", "audio", "link"]
    url: str | None = None
    file: Path | None = None
    type: str | None = None


def medium(text: str, media: Media) -> Medium | str | None:
    """None for ordinary text. For a path that is not served, why not."""
    if (inline := _INLINE.fullmatch(text)) and inline[1] in _TYPES.values():
        return Medium(_kind(inline[1]), text)
    if url := _URL.fullmatch(text):
        if url[1].lower() not in media.hosts:  # Loading it unasked would tell any site who reviews what.
            return Medium("link", text)
        return Medium(_kind(_type(unquote(urlsplit(text).path)) or "image/"), text)
    if len(text) > _LONGEST_PATH or not (found := _type(text)):
        return None
    if media.folder is None:
        return "To show it here, name its folder as the model's `media.folder`."
    path = unquote(text.removeprefix("file://")) if text.startswith("file://") else text.replace("\\", "/")
    try:
        folder = Path(media.folder).resolve()
        file = (folder / path).resolve()
        if file.is_relative_to(folder) and file.is_file() and _type(file.name):
            return Medium(_kind(found), None, file, found)
    except (OSError, ValueError, RuntimeError):  # such as a name that is too long, a NUL, a loop of links
        pass
    return "There is no such file in the model's `media.folder`."


def _type(path: str) -> str | None:
    return _TYPES.get(PurePosixPath(path).suffix.lower())


def _kind(type: str) -> Literal["image", "audio"]:
    return "image" if type.startswith("image/") else "audio"

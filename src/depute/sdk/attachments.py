"""The images that a message names as @path."""

import os
import re

from depute.core.errors import UsageError
from depute.core.files import load
from depute.core.messages import MAX_IMAGE, Image, image_type
from depute.sdk.session import Session

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
MAX_IMAGES = 20


def mention(name: str) -> str:
    """How a message names an agent or a file."""
    return f'@"{name}"' if re.search(r"\s", name) else f"@{name}"


def images_in(text: str, session: Session) -> list[Image]:
    """Any other file stays a name, so that the agent reads it through the gate."""
    outfitter = session.outfitter
    found = re.findall(r'(?<![^\s(])@(?:"([^"\n\0]+)"|([^\s\0]+))', text)
    names = dict.fromkeys(quoted or bare.rstrip(".,;:!?)") for quoted, bare in found)
    images: list[Image] = []
    for name in (name for name in names if name.lower().endswith(SUFFIXES)):
        place = outfitter.folder.guard.locate(name)
        if not os.path.isfile(place.real):
            continue
        if outfitter.policy.view(outfitter.grant).hides(place.name):
            raise UsageError(f"{name} is secret or denied.")
        if not session.model.info.images:
            raise UsageError(f"{name} is an image, and {session.model.name} takes none.")
        if len(images) == MAX_IMAGES:
            raise UsageError(f"A message takes at most {MAX_IMAGES} images.")
        try:
            data = load(place.real, MAX_IMAGE)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        if data is None:
            raise UsageError(f"{name} is over {MAX_IMAGE:,} bytes. Scale it down.")
        if not (kind := image_type(data)):
            raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP image.")
        images.append(Image(kind, data))
    return images

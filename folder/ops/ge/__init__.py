"""The ops that are GraphEngine's own. Importing a module declares its ops."""

from folder.ops.ge import formats, movement, prior_boxes
from folder.ops.ge.boundaries import END, PLACEHOLDER, TOKEN
from folder.ops.ge.domain import DOMAIN

__all__ = ["DOMAIN", "END", "PLACEHOLDER", "TOKEN", "formats", "movement", "prior_boxes"]

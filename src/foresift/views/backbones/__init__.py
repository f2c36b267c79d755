"""The pretrained networks that serve as views. To add one, write its file and list its record here."""

from foresift.views.backbones.dinov2 import DINOV2_112, DINOV2_154, DINOV2_224
from foresift.views.backbones.mobilenet import MOBILENET
from foresift.views.backbones.siglip2 import SIGLIP2, SIGLIP2_MERGED

BACKBONES = (MOBILENET, DINOV2_112, DINOV2_154, DINOV2_224, SIGLIP2_MERGED, SIGLIP2)

"""The pretrained networks that serve as views. To add one, write its file and list its record here.

In float32 the graphs match transformers and timm to within 0.0001. The transformers multiply in int8, which takes
about 0.6 of the time; SigLIP 2's cosine to float32 is then over 0.99. It has no exit half-way, where its mean token
made 29% mistakes on the sports and MobileNet 19%.
"""

from foresift.views.backbones.dinov2 import DINOV2_112, DINOV2_154, DINOV2_224
from foresift.views.backbones.mobilenet import MOBILENET, MOBILENET_1
from foresift.views.backbones.siglip2 import SIGLIP2, SIGLIP2_MERGED, SIGLIP2_MERGED_1

BACKBONES = (
    MOBILENET_1,
    MOBILENET,
    DINOV2_112,
    DINOV2_154,
    DINOV2_224,
    SIGLIP2_MERGED_1,
    SIGLIP2_MERGED,
    SIGLIP2,
)
"""An older version of a view comes before the newer, and stays for the models that use it."""

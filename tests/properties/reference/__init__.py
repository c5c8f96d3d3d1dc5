"""Every operator, one element at a time: the meaning that the block engine is held to.

A pipeline gives slots: elements, and FAILED where one failed. Only the random bits come from the
product, through `feedline.keys`.
"""

from tests.properties.reference.arranging import Arranging
from tests.properties.reference.batching import Batching
from tests.properties.reference.functions import Functions
from tests.properties.reference.nesting import Nesting
from tests.properties.reference.packing import Packing
from tests.properties.reference.sources import Sources


class Plain(Sources, Functions, Arranging, Batching, Packing, Nesting):
    """Has the methods of `Dataset`."""

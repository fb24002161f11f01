"""Photo OCR: find the text in a photograph, split it into characters, and read them.

It needs the "ocr" extra. The weights ship with the package.

>>> import jaxclassic as jc
>>> from PIL import Image, ImageDraw
>>> sign = Image.new("RGB", (400, 100), "navy")
>>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
>>> [word.text for word in jc.ocr.read(sign)]
['Platform', '9']
"""

from jaxclassic.ocr import synthesis
from jaxclassic.ocr.alphabet import SYMBOLS
from jaxclassic.ocr.characters import Splits, recognize, segment
from jaxclassic.ocr.detection import HeatMap, detect, expand, heat_maps
from jaxclassic.ocr.drawing import draw
from jaxclassic.ocr.evaluation import Truth, ceiling_analysis, f_score, truths_of
from jaxclassic.ocr.images import open_image
from jaxclassic.ocr.lines import Line, cut_out
from jaxclassic.ocr.pipeline import Pipeline
from jaxclassic.ocr.regions import Region
from jaxclassic.ocr.windows import Detections, non_maximum_suppression, overlaps, sliding_window
from jaxclassic.ocr.words import Word, in_lines

read = Pipeline().read
read_many = Pipeline().read_many
read_word = Pipeline().read_word

__all__ = [
    "SYMBOLS",
    "Detections",
    "HeatMap",
    "Line",
    "Pipeline",
    "Region",
    "Splits",
    "Truth",
    "Word",
    "ceiling_analysis",
    "cut_out",
    "detect",
    "draw",
    "expand",
    "f_score",
    "heat_maps",
    "in_lines",
    "non_maximum_suppression",
    "open_image",
    "overlaps",
    "read",
    "read_many",
    "read_word",
    "recognize",
    "segment",
    "sliding_window",
    "synthesis",
    "truths_of",
]

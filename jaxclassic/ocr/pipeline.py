"""The stages joined: detection, segmentation, recognition, and the search that reads the words."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, NamedTuple

from jaxclassic._base.errors import InputError
from jaxclassic._data import settings
from jaxclassic.ocr import characters, detection
from jaxclassic.ocr.characters import Scores, Splits
from jaxclassic.ocr.confidence import Calibration, Cues, cues_of, probability, with_score
from jaxclassic.ocr.dispatch import in_threads, one_ahead
from jaxclassic.ocr.images import ImageLike, is_one_image, open_image, pages_of
from jaxclassic.ocr.language import LanguageModel
from jaxclassic.ocr.lines import Line, cut_out, whole
from jaxclassic.ocr.regions import Region
from jaxclassic.ocr.rounds import ROUNDS, Reading, RegionQueue
from jaxclassic.ocr.search import Character, Lexicon, search
from jaxclassic.ocr.straightening import DOUBTFUL, majority_vote, straightened
from jaxclassic.ocr.trained import Trained, shipped
from jaxclassic.ocr.words import Word, chosen

if TYPE_CHECKING:
    from PIL.Image import Image

MIN_CONFIDENCE = 0.5
_LINES_AT_ONCE = 128
_PAGES_AT_ONCE, _PIXELS_AT_ONCE = 8, 2**24


class Page(NamedTuple):
    """One picture to read. An image has several if it is a TIFF file."""

    image: int  # the index of the image that it is in
    number: int
    picture: "Image"


class _Hypothesis(NamedTuple):
    text: str
    cues: Cues | None
    probability: float


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The stages of photo OCR, each a function that you can replace with your own.

    Args:
        detect: a function from a Pillow image to the regions that may hold text.
        segment: a function from lines to the `Splits` of each.
        recognize: a function from lines and their splits to the scores of each line's pieces.
        language: a language model in place of the one that ships.
        calibration: a model of the words' confidence in place of the one that ships.

    Example:
        >>> import jaxclassic as jc
        >>> from PIL import Image, ImageDraw
        >>> sign = Image.new("RGB", (400, 100), "navy")
        >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
        >>> field = jc.ocr.Region.of_box((30, 35, 215, 72))
        >>> [word.text for word in jc.ocr.Pipeline(detect=lambda image: [field]).read(sign)]
        ['Platform']
    """

    detect: Callable[["Image"], Sequence[Region]] = detection.detect
    segment: Callable[[Sequence[Line]], Sequence[Splits]] = characters.segment
    recognize: Callable[[Sequence[Line], Sequence[Splits]], Sequence[Scores]] = characters.recognize
    language: LanguageModel | None = None
    calibration: Calibration | None = None

    @staticmethod
    def from_weights(path: str | os.PathLike[str]) -> "Pipeline":
        """Make a pipeline with weights of your own training.

        Args:
            path: the file that `python -m jaxclassic.ocr.train` wrote.

        Returns:
            A `Pipeline` whose stages use those weights.

        Raises:
            StorageError: if the file is damaged, or holds something else.
        """
        return pipeline_of(Trained.read(path))

    def read(
        self,
        image: ImageLike,
        *,
        lexicon: Iterable[str] | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> list[Word]:
        """Read the words in a photograph, or on every page of a TIFF file.

        Args:
            image: a path, a Pillow image or an array.
            lexicon: words to expect. One that is clearly not among them is still read as it is.
            min_confidence: lower finds more words, and more that are not there.

        Returns:
            The words in reading order.

        Raises:
            InputError: if the image is damaged, is not an image, or needs a plug-in.
            SizeError: if a page has over 100 megapixels.

        Example:
            >>> import jaxclassic as jc
            >>> from PIL import Image, ImageDraw
            >>> sign = Image.new("RGB", (400, 100), "navy")
            >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
            >>> [word.text for word in jc.ocr.read(sign)]
            ['Platform', '9']
        """
        return self.read_many(
            [image], lexicon=lexicon, min_confidence=min_confidence, progress=False
        )[0]

    def read_many(
        self,
        images: Iterable[ImageLike],
        *,
        lexicon: Iterable[str] | None = None,
        min_confidence: float = MIN_CONFIDENCE,
        progress: bool = True,
    ) -> list[list[Word]]:
        """Read many images, as `read` does but faster. Only a few are in memory at once.

        The lines of several images are read in one batch, while `detect` works on the next images
        in another thread.

        Args:
            images: paths, Pillow images or arrays, of any sizes.
            lexicon: words to expect. One that is clearly not among them is still read as it is.
            min_confidence: lower finds more words, and more that are not there.
            progress: whether to show a progress bar.

        Returns:
            The words of each image, in the order of `images`.

        Raises:
            InputError: if `images` is one image, or one of them cannot be opened.
            SizeError: if a page has over 100 megapixels.

        Example:
            >>> import jaxclassic as jc
            >>> from PIL import Image, ImageDraw
            >>> sign = Image.new("RGB", (400, 100), "navy")
            >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
            >>> found = jc.ocr.read_many([sign, Image.new("L", (50, 50))], progress=False)
            >>> [[word.text for word in words] for words in found]
            [['Platform', '9'], []]
        """
        if is_one_image(images):
            raise InputError("images must be a list of images. For one image, call read.")
        pages = (Page(n, *page) for n, image in enumerate(images) for page in pages_of(image))
        results, found = read_pages(self, pages, lexicon, min_confidence), []
        with _bar(len(images) if isinstance(images, Sized) else None, progress) as advance:
            for _, words in results:
                found.append(words)
                advance()
        return found

    def read_word(self, image: ImageLike, *, lexicon: Iterable[str] | None = None) -> Word:
        """Read the one upright word that fills an image.

        Args:
            image: a path, a Pillow image or an array.
            lexicon: words to expect. One that is clearly not among them is still read as it is.

        Returns:
            The word, whose box is the whole image. If there is none, its text is empty.

        Raises:
            InputError: if the image is damaged, is not an image, or needs a plug-in.

        Example:
            >>> import jaxclassic as jc
            >>> from PIL import Image, ImageDraw
            >>> sign = Image.new("RGB", (400, 100), "navy")
            >>> ImageDraw.Draw(sign).text((30, 25), "Platform 9", "white", font_size=48)
            >>> jc.ocr.read_word(sign.crop((25, 30, 220, 78))).text
            'Platform'
        """
        listed = None if lexicon is None else Lexicon(lexicon)
        return self.crop_reading(open_image(image), listed)[0]

    def words(
        self, lines: Sequence[Line], splits: Sequence[Splits], lexicon: Lexicon | None = None
    ) -> list[Word]:
        """Run the last stages on lines that are already cut out and segmented.

        Args:
            lines: the lines, from `cut_out`.
            splits: the `Splits` of each line.
            lexicon: the words to expect, as an `ocr.search.Lexicon`.

        Returns:
            Every word that is read, however doubtful.
        """
        return [word for own in self._read_lines(lines, splits, lexicon) for word in own.words]

    def readings(
        self,
        pictures: Sequence["Image"],
        regions: Sequence[Sequence[Region]],
        lexicon: Lexicon | None = None,
    ) -> list[list[Reading]]:
        """Read regions that are already detected, in each direction that is worth trying.

        Args:
            pictures: Pillow images, as `open_image` gives.
            regions: the regions of each picture. One that a sure reading covers is skipped.
            lexicon: the words to expect, as an `ocr.search.Lexicon`.

        Returns:
            For each picture, a list of `(region, words, cues)`. The cues are the features from
            which each word's confidence is computed.
        """
        queues = list(map(RegionQueue, regions))
        for choose in ROUNDS:
            jobs = [(n, region) for n, queue in enumerate(queues) for region in choose(queue)]
            for start in range(0, len(jobs), _LINES_AT_ONCE):
                batch = jobs[start : start + _LINES_AT_ONCE]
                lines = in_threads(lambda job: cut_out(pictures[job[0]], job[1]), batch)
                read = self._read_lines(lines, self.segment(lines), lexicon)
                for (n, _), reading in zip(batch, read, strict=True):
                    queues[n].readings.append(reading)
        return [queue.readings for queue in queues]

    def crop_reading(
        self, picture: "Image", lexicon: Lexicon | None = None
    ) -> tuple[Word, Cues | None]:
        """Read one word as `read_word` does, and give the features behind its confidence too.

        Args:
            picture: a Pillow image that the word fills.
            lexicon: the words to expect, as an `ocr.search.Lexicon`.

        Returns:
            The word and those features, which are None if it has no letter or digit.
        """
        line, box = whole(picture), (0, 0, *picture.size)
        read = list(self._read_crops([line], lexicon))
        if read[0].cues and read[0].probability < DOUBTFUL:
            read += self._read_crops(straightened(line), lexicon)
        best, agreement = majority_vote(
            [own.text for own in read], [own.probability for own in read]
        )
        text, cues, _ = read[best]
        if cues is None:
            return Word(text, box, 0.0), None
        cues = with_score(cues, agreement)
        return Word(text, box, probability(self._calibration().crops, cues)), cues

    def _read_crops(self, lines: Sequence[Line], lexicon: Lexicon | None) -> Iterator[_Hypothesis]:
        model, splits = self.language or shipped().language, self.segment(lines)
        for own, scores in zip(splits, self.recognize(lines, splits), strict=True):
            found = search(own, scores, model, lexicon, spaces=False)
            cues = cues_of(found, own, 1.0, model) if _has_letter(found) else None
            confidence = probability(self._calibration().photographs, cues) if cues else 0.0
            yield _Hypothesis(_text(found), cues, confidence)

    def _read_lines(
        self, lines: Sequence[Line], splits: Sequence[Splits], lexicon: Lexicon | None
    ) -> Iterator[Reading]:
        model, coefficients = self.language or shipped().language, self._calibration().photographs
        for line, own, scores in zip(lines, splits, self.recognize(lines, splits), strict=True):
            reading = Reading(line.region, [], [])
            for _, group in itertools.groupby(
                search(own, scores, model, lexicon), lambda character: character.symbol == " "
            ):
                if _has_letter(word := list(group)):
                    ends = (line.in_image(own.places[i]) for i in (word[0].start, word[-1].stop))
                    x0, y0, x1, y1 = map(round, line.region.between(*ends))
                    cues = cues_of(word, own, line.region.score, model)
                    confidence = probability(coefficients, cues)
                    reading.cues.append(cues)
                    reading.words.append(
                        Word(_text(word), (x0, y0, x1, y1), confidence, angle=line.region.angle)
                    )
            yield reading

    def _calibration(self) -> Calibration:
        calibration = self.calibration or shipped().calibration
        assert calibration is not None  # the file that ships has one
        return calibration


def pipeline_of(trained: Trained) -> Pipeline:
    """The stages with these trained parts."""
    return Pipeline(
        functools.partial(detection.detect, weights=trained.detector),
        functools.partial(characters.segment, weights=trained.reader),
        functools.partial(characters.recognize, weights=trained.reader),
        trained.language,
        trained.calibration,
    )


def read_pages(
    pipeline: Pipeline, pages: Iterable[Page], lexicon: Iterable[str] | None, min_confidence: float
) -> Iterator[tuple[int, list[Word]]]:
    """Each image's index and words, as they are ready. The settings are checked at once."""
    settings.number("min_confidence", min_confidence, high=1)
    listed = None if lexicon is None else Lexicon(lexicon)

    def detected(group: list[Page]) -> tuple[list[Page], list[list[Region]]]:
        return group, [list(pipeline.detect(page.picture)) for page in group]

    def by_page() -> Iterator[tuple[int, list[Word]]]:
        for group, regions in one_ahead(detected, _in_groups(pages)):
            readings = pipeline.readings([page.picture for page in group], regions, listed)
            for page, own in zip(group, readings, strict=True):
                words = (word._replace(page=page.number) for each in own for word in each.words)
                yield page.image, chosen(words, min_confidence, page.picture.size)

    by_image = itertools.groupby(by_page(), lambda pair: pair[0])
    return ((image, [word for _, words in own for word in words]) for image, own in by_image)


def _in_groups(pages: Iterable[Page]) -> Iterator[list[Page]]:
    group: list[Page] = []
    for page in pages:
        group.append(page)
        pixels = sum(own.picture.width * own.picture.height for own in group)
        if len(group) == _PAGES_AT_ONCE or pixels >= _PIXELS_AT_ONCE:
            yield group
            group = []
    if group:
        yield group


@contextlib.contextmanager
def _bar(total: int | None, shown: bool) -> Iterator[Callable[[], object]]:
    if not shown:
        yield lambda: None
        return
    from tqdm import tqdm  # slow to import, and seldom needed

    with tqdm(total=total, unit="image") as bar:
        yield bar.update


def _has_letter(word: Sequence[Character]) -> bool:
    return any(character.symbol.isalnum() for character in word)


def _text(word: Sequence[Character]) -> str:
    return "".join(character.symbol for character in word)

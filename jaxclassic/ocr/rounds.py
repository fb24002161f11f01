"""Which regions of a page to read, and which way up, in rounds that each build on the last.

Most text is upright, and most words are found on two levels of the pyramid. So a region is read
only while no sure reading covers it, and other directions are tried only where that failed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxclassic.ocr.confidence import Cues
from jaxclassic.ocr.regions import Region, turned
from jaxclassic.ocr.windows import non_maximum_suppression
from jaxclassic.ocr.words import CONVINCING, Word, is_ordinary, support

_SURE = 0.9
_PROBE_SCORE, _PROBE_ASPECT = 0.8, 1.2  # of a region that is plainly a word


class Reading(NamedTuple):
    """Every word in a region, however doubtful, and what the confidence of each rests on."""

    region: Region
    words: list[Word]
    cues: list[Cues]


class RegionQueue:
    """The regions of one page that wait to be read, and the readings so far."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._waiting = [*regions, *(region.flipped() for region in regions)]
        self.readings: list[Reading] = []

    def likeliest(self) -> list[Region]:
        """One upright region for each place."""
        return self._take(_one_for_each_place(self._at(0)))

    def unsettled(self) -> list[Region]:
        """The other upright regions, unless they hold nothing new."""
        return self._take(self._uncovered(self._at(0), 1.0))

    def probes(self) -> list[Region]:
        """In each other direction, what looks like a word and has not been read as one."""
        plain = [
            region
            for region in self._waiting
            if region.score >= _PROBE_SCORE and region.aspect >= _PROBE_ASPECT
        ]
        unread = self._uncovered(plain, 0.6)
        by_angle = ([r for r in unread if r.angle == angle] for angle in (90, 180, 270))
        return self._take([region for own in by_angle for region in _one_for_each_place(own)])

    def followers(self) -> list[Region]:
        """The rest of each direction in which a probe found words."""
        angles = {r.region.angle for r in self.readings if support(r.words) >= CONVINCING} - {0}
        return self._take(
            [
                region
                for angle in sorted(angles)
                for region in self._uncovered(self._at(angle), 1.0, angle)
            ]
        )

    def _at(self, angle: int) -> list[Region]:
        return [region for region in self._waiting if region.angle == angle]

    def _take(self, regions: list[Region]) -> list[Region]:
        taken = set(map(id, regions))
        self._waiting = [region for region in self._waiting if id(region) not in taken]
        return regions

    def _uncovered(self, regions: list[Region], share: float, angle: int = 0) -> list[Region]:
        """Those with less than `share` of their middle line in sure readings at `angle`."""
        sure = [
            region.box
            for region, words, _ in self.readings
            if region.angle == angle and words and all(map(_is_sure, words))
        ]
        boxes = np.reshape(sure, (-1, 1, 4))

        def covered(region: Region) -> float:
            inset = min(0.25 / region.aspect, 0.5)
            x = region.x[0] + (region.x[-1] - region.x[0]) * np.linspace(inset, 1 - inset, 16)
            y = np.interp(x, region.x, (region.top + region.bottom) / 2)
            points = turned(np.stack([x, y], 1), region.angle)[None]
            return ((points >= boxes[..., :2]) & (points <= boxes[..., 2:])).all(2).any(0).mean()

        return [region for region in regions if not sure or covered(region) < share]


ROUNDS = (RegionQueue.likeliest, RegionQueue.unsettled, RegionQueue.probes, RegionQueue.followers)


def _is_sure(word: Word) -> bool:
    return word.confidence >= _SURE and is_ordinary(word)


def _one_for_each_place(regions: list[Region]) -> list[Region]:
    priority = [region.score * region.aspect**0.25 for region in regions]
    kept = non_maximum_suppression(
        [region.box for region in regions], priority, 0.5, of_smaller=True
    )
    return [regions[index] for index in kept]

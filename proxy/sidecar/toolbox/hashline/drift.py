"""Finding the lines of an old version in the file as it is now.

A line diff always gives an answer, also when it must guess between equal lines. This gives none instead.
Lines that occur once in each version are landmarks. Any other line is looked for between the landmarks
around it, and is found only if that stretch has as many copies of it as it had. A landmark itself is also
found if it has kept its distance to the next one on either side, since the other may have been moved away.
"""

from collections import Counter

from sidecar.toolbox.hashline.snapshots import Digests


class Drift:
    """Positions count from 0."""

    def __init__(self, old: Digests, new: Digests) -> None:
        self.old, self.new = list(old), list(new)
        self._old_counts, self._new_counts = Counter(self.old), Counter(self.new)

    def follow(self, lines: range) -> range | None:
        """Where these lines are now, if they are unchanged, together, and in one place only."""
        rarest = min(lines, key=lambda at: self._old_counts[self.old[at]] + self._new_counts[self.old[at]])
        found = self._follow_line(rarest, lines)
        if found is None or (start := found - (rarest - lines.start)) < 0:
            return None
        stop = start + len(lines)
        return range(start, stop) if self.new[start:stop] == self.old[lines.start : lines.stop] else None

    def _follow_line(self, at: int, lines: range) -> int | None:
        above = self._landmark(range(lines.start - 1, -1, -1))
        below = self._landmark(range(lines.stop, len(self.old)))
        own = self._landmark(range(at, at + 1))
        if own and any(new - old == own[1] - at for old, new in filter(None, (above, below))):
            return own[1]
        old_start, new_start = above or (-1, -1)
        old_stop, new_stop = below or (len(self.old), len(self.new))
        was, now = self.old[old_start + 1 : old_stop], self.new[new_start + 1 : new_stop]
        at -= old_start + 1
        line = was[at]
        copies = [position for position, other in enumerate(now) if other == line]
        if len(copies) != was.count(line):
            return None
        found = copies[was[:at].count(line)]
        # One copy may have gone while another came: an unchanged way to a landmark settles it.
        is_sure = len(copies) == 1 or was[:at] == now[:found] or was[at:] == now[found:]
        return new_start + 1 + found if is_sure else None

    def _landmark(self, search: range) -> tuple[int, int] | None:
        for at in search:
            if self._old_counts[self.old[at]] == self._new_counts[self.old[at]] == 1:
                return at, self.new.index(self.old[at])
        return None

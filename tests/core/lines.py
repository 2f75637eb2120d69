"""A model of the store's lock table: one line for each key, kept equal to what the runs' heads say."""

from collections import defaultdict


class Lines:
    def __init__(self):
        self.places = defaultdict(list)

    def follow(self, id, before, after):
        for lock in set(before or ()) - set(after or ()):
            self.places[lock.key, lock.limit].remove((id, lock.epoch))
        for lock in after or ():
            if lock not in (before or ()):
                self.places[lock.key, lock.limit].append((id, lock.epoch))

    def is_at_the_front(self, id, epoch):
        lines = [(line, limit) for (_, limit), line in self.places.items() if (id, epoch) in line]
        return bool(lines) and all(line.index((id, epoch)) < (limit or 1) for line, limit in lines)

    def limits_of(self, id):
        """The limit of each line that the run is in: None for an exclusive lock."""
        return [limit for (_, limit), line in self.places.items() for holder, _ in line if holder == id]

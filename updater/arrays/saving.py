"""How a part of the state goes into a checkpoint, and comes back from one."""

from copy import copy
from typing import Any, ClassVar

from updater.jobs import Job


class Saved:
    """`saves` names the attributes that a checkpoint keeps, in the order in which they are restored.

    Each is a plain value, an array, or a part that saves itself, such as a table. It is stored under its name less any
    leading underscore, so renaming one changes the format. One that a checkpoint lacks stays as it was made.
    """

    saves: ClassVar[tuple[str, ...]] = ()

    def _saved_parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saves}

    def make_room(self) -> Job[None]:
        """Whatever can be done beforehand to make `save` quick."""
        for part in self._saved_parts().values():
            if hasattr(part, "make_room"):
                yield from part.make_room()

    def save(self) -> dict[str, Any]:
        """Plain values and arrays, none of which is changed afterwards."""
        parts = self._saved_parts().items()
        return {name.lstrip("_"): part.save() if hasattr(part, "save") else copy(part) for name, part in parts}

    def restore(self, saved: dict[str, Any]) -> None:
        for name, part in self._saved_parts().items():
            stored = saved.get(name.lstrip("_"))
            if stored is not None and hasattr(part, "restore"):
                part.restore(stored)
            elif stored is not None:
                setattr(self, name, stored)


class SavedAsOne(Saved):
    """For a part whose whole state is in the one attribute that `saves` names. It is stored just as that is."""

    def save(self) -> dict[str, Any]:
        return getattr(self, self.saves[0]).save()

    def restore(self, saved: dict[str, Any]) -> None:
        getattr(self, self.saves[0]).restore(saved)

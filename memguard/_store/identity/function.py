"""The hash of a function, ignoring changes that the function makes to its own state."""

from __future__ import annotations

from typing import Any

from memguard._errors import InputError
from memguard._store.identity.digest import Identity, identity_of

# Maps a function's hash after a run to its hash before. A run may fill a cache or a counter, but
# when a notebook cell runs again it is still the same function.
_before_by_after: dict[str, tuple[str, dict[str, str], dict[str, str]]] = {}


class HashedFunction:
    def __init__(self, function: Any) -> None:
        self._function, self._found = function, identity_of(function)
        self.identity = self._found
        if before := _before_by_after.get(_key(self._found)):
            digest, variables, extras = before
            self.identity = self._found._replace(digest=digest, variables=variables, extras=extras)

    def left_over(self) -> str | None:
        """The name of what an earlier run in this process has changed, if it changed anything."""
        if self._found.digest == self.identity.digest:
            return None
        before, now = self.identity.variables, self._found.variables
        return next((f"`{name}`" for name in before if now.get(name) != before[name]), "the object")

    def has_changed(self) -> bool:
        """Whether its state changed during this run. Call it after running it in this process."""
        try:
            after = identity_of(self._function)
        except (InputError, MemoryError):  # it must not hide how the run itself ended
            return True
        if has_changed := _key(after) != _key(self._found):
            _before_by_after[_key(after)] = self.identity[:3]
        return has_changed


def _key(identity: Identity) -> str:
    return f"{identity.digest} {identity.extras}"

"""The set of owners that keep motion commands muted."""

import re
from collections.abc import Iterable

USER = "user"
"""The owner of the mute that the service sets."""
RENEWAL_PERIOD_S = 0.25
"""How often any other owner, such as `tofgesture record`, repeats its request."""
OWNER_PATTERN = re.compile(r"[\w.-]{1,100}", re.ASCII)
_OWNER_TIMEOUT_S = 3.0


class Mute:
    """Each owner lifts only its own mute. `now` is any monotonic clock."""

    def __init__(self, owners: Iterable[str], now: float) -> None:
        self._renewal_times = dict.fromkeys(owners, now)

    @property
    def owners(self) -> list[str]:
        """The owners, sorted; empty if motion commands are not muted."""
        return sorted(self._renewal_times)

    def set_owner(self, owner: str, muted: bool, now: float) -> None:
        """Add, renew or remove one owner. `USER` also removes owners that have died."""
        if muted:
            self._renewal_times[owner] = now
            return
        self._renewal_times = {
            name: renewed
            for name, renewed in self._renewal_times.items()
            if name != owner and (owner != USER or now - renewed <= _OWNER_TIMEOUT_S)
        }

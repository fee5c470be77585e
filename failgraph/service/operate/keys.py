"""Create, list, revoke and recognise API keys."""

from typing import Self

from pydantic import AwareDatetime

from failgraph.graph_schema import InvalidInput, Record, Unauthorized
from failgraph.memory.keys import add_key, find_key, has_keys, new_secret, revoke_key
from failgraph.service.ingest.sources import checked_name
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage.models import Access, ApiKey


class Key(Record):
    id: str
    team: str
    name: str
    access: Access
    created_at: AwareDatetime
    revoked_at: AwareDatetime | None

    @classmethod
    def of(cls, stored: ApiKey, **more: str) -> Self:
        return cls(**stored.model_dump(exclude={"digest"}), **more)


class NewKey(Key):
    key: str
    """Shown this once. The store keeps only its digest."""


class KeyList(Record):
    keys: list[Key]


class Keys(TeamScope):
    """Keys of every team. They are managed where the store is, and never over HTTP."""

    def create(self, *, team: str | None = None, access: Access = "write", name: str = "") -> NewKey:
        if access not in ("read", "write"):
            raise InvalidInput("access must be read or write")
        secret, team = new_secret(), checked_name("team", team or self._team)
        with self._store.write() as tx:
            return NewKey.of(add_key(tx, secret, team, access, name), key=secret)

    def list(self) -> KeyList:
        with self._store.read() as tx:
            return KeyList(
                keys=[Key.of(key) for key in sorted(tx.find(ApiKey), key=lambda key: key.created_at)]
            )

    def revoke(self, key_id: str) -> Key:
        with self._store.write() as tx:
            return Key.of(revoke_key(tx, key_id))


def bootstrap_key(runtime: Runtime) -> bool:
    """Make `FAILGRAPH_BOOTSTRAP_KEY` the first key, if there is none. Returns whether any key exists."""
    secret = runtime.settings.bootstrap_key
    with runtime.store.write() as tx:
        if secret and not has_keys(tx):
            add_key(tx, secret.get_secret_value(), runtime.settings.team, "write", "bootstrap")
        return has_keys(tx)


def identify(runtime: Runtime, secret: str | None) -> Key | None:
    """The caller's key, or None while the store has no keys and so needs none."""
    with runtime.store.read() as tx:
        if secret and (key := find_key(tx, secret)):
            return Key.of(key)
        if not has_keys(tx):
            return None
    if secret:
        raise Unauthorized("the key is unknown or revoked")
    raise Unauthorized("this server needs a key: send `Authorization: Bearer KEY`, or set FAILGRAPH_API_KEY")

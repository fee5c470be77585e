"""Create, list, revoke and recognise API keys. Only their digests are stored."""

import hashlib
import secrets
from typing import Self

from pydantic import AwareDatetime

from failgraph.graph_schema import InvalidInput, NotFound, Record, Unauthorized, now, stable_id
from failgraph.service.ingest.sources import checked_name
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader, Writer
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
        secret, team = f"fg_{secrets.token_urlsafe(32)}", checked_name("team", team or self._team)
        with self._store.write() as tx:
            return NewKey.of(_add_key(tx, secret, team, access, name), key=secret)

    def list(self) -> KeyList:
        with self._store.read() as tx:
            return KeyList(
                keys=[Key.of(key) for key in sorted(tx.find(ApiKey), key=lambda key: key.created_at)]
            )

    def revoke(self, key_id: str) -> Key:
        with self._store.write() as tx:
            key = tx.get(ApiKey, key_id)
            if key is None:
                raise NotFound(f"no key has the id {key_id!r}; `failgraph keys` lists them")
            key.revoked_at = key.revoked_at or now()
            tx.put(key)
            return Key.of(key)


def bootstrap_key(runtime: Runtime) -> bool:
    """Make `FAILGRAPH_BOOTSTRAP_KEY` the first key, if there is none. Returns whether any key exists."""
    secret = runtime.settings.bootstrap_key
    with runtime.store.write() as tx:
        if secret and not has_keys(tx):
            _add_key(tx, secret.get_secret_value(), runtime.settings.team, "write", "bootstrap")
        return has_keys(tx)


def identify(runtime: Runtime, secret: str | None) -> Key | None:
    """The caller's key, or None while the store has no keys and so needs none."""
    with runtime.store.read() as tx:
        if secret and (key := _find_key(tx, secret)):
            return Key.of(key)
        if not has_keys(tx):
            return None
    if secret:
        raise Unauthorized("the key is unknown or revoked")
    raise Unauthorized("this server needs a key: send `Authorization: Bearer KEY`, or set FAILGRAPH_API_KEY")


def _add_key(tx: Writer, secret: str, team: str, access: Access, name: str) -> ApiKey:
    digest = _digest(secret)
    key = ApiKey(id=stable_id("key", digest), team=team, name=name, digest=digest, access=access)
    tx.put(key)
    return key


def _find_key(tx: Reader, secret: str) -> ApiKey | None:
    return next((key for key in tx.find(ApiKey, digest=_digest(secret)) if not key.revoked_at), None)


def has_keys(tx: Reader) -> bool:
    """Revoked keys count, so that revoking the last one does not open the server to everyone."""
    return bool(tx.find(ApiKey, limit=1))


def _digest(secret: str) -> str:
    # Keys are long and random, so a slow password hash would add latency and no safety.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

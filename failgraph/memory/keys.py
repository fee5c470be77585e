"""API keys. Only their digests are stored."""

import hashlib
import secrets

from failgraph.graph_schema import NotFound, now, stable_id
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Access, ApiKey


def new_secret() -> str:
    return f"fg_{secrets.token_urlsafe(32)}"


def add_key(tx: Writer, secret: str, team: str, access: Access, name: str) -> ApiKey:
    digest = _digest(secret)
    key = ApiKey(id=stable_id("key", digest), team=team, name=name, digest=digest, access=access)
    tx.put(key)
    return key


def revoke_key(tx: Writer, key_id: str) -> ApiKey:
    key = tx.get(ApiKey, key_id)
    if key is None:
        raise NotFound(f"no key has the id {key_id!r}; `failgraph keys` lists them")
    key.revoked_at = key.revoked_at or now()
    tx.put(key)
    return key


def find_key(tx: Reader, secret: str) -> ApiKey | None:
    return next((key for key in tx.find(ApiKey, digest=_digest(secret)) if not key.revoked_at), None)


def has_keys(tx: Reader) -> bool:
    """Revoked keys count, so that revoking the last one does not open the server to everyone."""
    return bool(tx.find(ApiKey, limit=1))


def _digest(secret: str) -> str:
    # Keys are long and random, so a slow password hash would add latency and no safety.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from overlay.web import issuers
from tests.web.rig import AUDIENCE, Issuer


def unsigned(header, claims):
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in (header, claims)
    )


async def test_wlcg_tokens_and_scitokens_are_mapped_to_an_owner_and_a_role(unstarted_api, issuer):
    api, rsa_key = unstarted_api, issuer.new_key("rsa", "RS256")

    async def who(**claims):
        me = await api.get("me", issuer.token(**claims), expect=None)
        return (me["owner"], me["role"]) if api.reply.status == 200 else api.reply.status

    assert await who() == ("alice", "user")
    assert await who(key=rsa_key, sub="b-2", ver="scitoken:2.0", **{"wlcg.ver": None}) == ("bob", "user")
    assert await who(aud=["other", AUDIENCE], scope=None, **{"wlcg.groups": ["/vo/admins"]}) == ("alice", "admin")
    assert await who(**{"wlcg.groups": ["/vo", "/vo/admins/guests"]}) == ("alice", "user")
    for anyone in ("https://wlcg.cern.ch/jwt/v1/any", "ANY"):
        assert await who(aud=anyone, **{"wlcg.groups": ["/vo/admins"]}) == ("alice", "user")
    assert await who(scope="compute.readers storage.read:/") == 403
    # A subject is not an account, however much it looks like one.
    assert await who(sub="alice", preferred_username="bob") == (None, "user")
    assert "mapped to no account" in (await api.get("jobs", issuer.token(sub="alice"), expect=403))["error"]

    issuer.config |= {"owner_claim": "preferred_username", "admins": {"subjects": "b-2", "scopes": "overlay.admin"}}
    await api.reload()
    assert await who(sub="c-3", preferred_username="carol") == ("carol", "user")
    assert await who(sub="c-3", preferred_username=["carol"]) == (None, "user")
    assert await who(preferred_username="carol", scope="overlay.admin") == ("alice", "admin")
    assert await who(sub="b-2") == ("bob", "admin")
    assert issuer.fetches == 1


async def test_a_token_that_is_wrong_in_any_way_is_refused_with_the_cause(unstarted_api, issuer):
    api, now, rsa_key = unstarted_api, int(time.time()), issuer.new_key("rsa", "RS256")
    public = rsa_key.private.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    body = unsigned({"alg": "HS256", "kid": "rsa"}, issuer.claims())
    by_public_key = base64.urlsafe_b64encode(hmac.digest(public, body.encode(), hashlib.sha256)).decode().rstrip("=")
    await api.token()
    own = {"iss": "overlay", "aud": "lab", "exp": now + 3600, "jti": "1", "owner": None, "admin": True}
    for cause, token in [
        ("issuer is not among", issuer.token(iss=issuer.url + "x")),
        ("issuer is not among", issuer.token(iss=None)),
        ("another audience", issuer.token(aud="https://other.example.org")),
        ("another audience", issuer.token(aud=["any", AUDIENCE + "/"])),
        ("has expired", issuer.token(exp=now - 1)),
        ("not valid yet", issuer.token(nbf=now + 3000)),
        ('claim "exp"', issuer.token(exp=None)),
        ('claim "aud"', issuer.token(aud=None)),
        ('claim "sub"', issuer.token(sub=None)),
        ("unknown version", issuer.token(**{"wlcg.ver": "2.0"})),
        ("well-formed", issuer.token(**{"wlcg.groups": "/vo/admins"})),
        ("well-formed", issuer.token(exp=float("inf"))),
        ("well-formed", "abc"),
        ("well-formed", "é.é.é"),
        ("signature is wrong", issuer.token(Issuer().new_key("first"))),
        ("RS256 or ES256", unsigned({"alg": "none", "kid": "first"}, issuer.claims()) + "."),
        ("RS256 or ES256", f"{body}.{by_public_key}"),
        ("RS256 or ES256", jwt.encode(issuer.claims(), rsa_key.private, "RS512", headers={"kid": "rsa"})),
        ("RS256 or ES256", jwt.encode(issuer.claims(), rsa_key.private, "RS256", headers={"kid": "first"})),
        ("no such key", issuer.token(Issuer().new_key("unlisted"))),
        ("signature is wrong", jwt.encode(own, bytes(32), "HS256")),
        ("RS256 or ES256", unsigned({"alg": "none"}, own) + "."),
    ]:
        assert cause in (await api.get("me", token, expect=401))["error"], cause
        assert api.reply.headers["WWW-Authenticate"] == "Bearer"
    await api.get("me", params={"access_token": issuer.token()}, expect=401)
    await api.get("me", issuer.token(nbf=now + 20))


async def test_rotated_keys_are_fetched_but_not_for_every_unknown_name(unstarted_api, issuer, monkeypatch):
    api, old = unstarted_api, issuer.token()
    monkeypatch.setattr(issuers, "LEAST_GAP_S", 3000)
    await asyncio.gather(*(api.get("me", old) for _ in range(5)))
    new = issuer.token(issuer.new_key("second"))
    del issuer.keys["first"]
    for number in range(10):
        await api.get("me", issuer.token(Issuer().new_key(f"made-up-{number}")), expect=401)
    assert issuer.fetches == 1

    monkeypatch.setattr(issuers, "LEAST_GAP_S", 0)
    await api.get("me", new)
    await api.get("me", old, expect=401)

    # A key that is withdrawn goes even if no token names a new one.
    issuer.new_key("third")
    del issuer.keys["second"]
    monkeypatch.setattr(issuers, "FRESH_S", 0)
    while "error" not in await api.get("me", new, expect=None):
        await asyncio.sleep(0.01)


async def test_after_a_long_quiet_a_withdrawn_key_is_not_believed_even_once(unstarted_api, issuer, monkeypatch):
    await unstarted_api.get("me", token := issuer.token())
    issuer.new_key("second")
    del issuer.keys["first"]
    for limit in ("LEAST_GAP_S", "FRESH_S", "STALE_S"):
        monkeypatch.setattr(issuers, limit, 0)
    await unstarted_api.get("me", token, expect=401)


async def test_keys_outlast_an_outage_of_their_issuer(unstarted_api, issuer, monkeypatch, caplog):
    api, token = unstarted_api, issuer.token()
    caplog.set_level(logging.INFO, "overlay")
    await api.get("me", token)
    issuer.down = True
    monkeypatch.setattr(issuers, "LEAST_GAP_S", 0)
    monkeypatch.setattr(issuers, "FRESH_S", 0)
    await api.reload()
    for _ in range(2):
        assert "cannot be fetched" in (await api.get("me", issuer.token(issuer.new_key("new")), expect=401))["error"]
        await api.get("me", token)
    assert caplog.text.count("cannot fetch the keys of issuer vo") == 1

    with monkeypatch.context() as patch:
        patch.setattr(issuers, "KEPT_S", 0)
        await api.get("me", token, expect=401)
    await api.get("me", await api.token())
    issuer.down = False
    while "error" in await api.get("me", token, expect=None):
        await asyncio.sleep(0.01)
    assert "the trouble with issuer vo is over" in caplog.text


@pytest.mark.filterwarnings("ignore:.*1024 bits")
async def test_keys_of_a_doubtful_origin_or_strength_are_not_used(unstarted_api, issuer, monkeypatch, caplog):
    monkeypatch.setattr(issuers, "LEAST_GAP_S", 0)
    for issuer.metadata, cause in [
        ({"issuer": "https://other.example.org"}, "it calls itself"),
        ({"jwks_uri": "file:///keys"}, "not https"),
        ({"jwks_uri": 1}, "Expected `str`"),
    ]:
        await unstarted_api.get("me", issuer.token(), expect=401)
        assert cause in caplog.text
        assert cause in (await issuers.rehearse_issuers(unstarted_api.live.setup.config.web))[0].problem
    issuer.metadata = {}
    assert (await issuers.rehearse_issuers(unstarted_api.live.setup.config.web))[0].problem is None
    await unstarted_api.get("me", issuer.token(issuer.new_key("weak", "RS256", bits=1024)), expect=401)
    await unstarted_api.get("me", issuer.token())


async def test_the_command_line_gives_tokens_that_outlast_a_restart_until_they_end_or_are_revoked(api, caplog):
    caplog.set_level(logging.DEBUG)
    admin = (await api.command("token", "--admin")).strip()
    link = (await api.command("token", "--owner", "alice", "--link", "--for", "1h")).strip()
    base, _, alice = link.partition("/#token=")
    assert base == api.url
    await api.stop()
    await api.start()
    assert (await api.get("me", admin))["role"] == "admin"
    me = await api.get("me", alice)
    assert (me["role"], me["owner"]) == ("user", "alice") and me["expires_at"] <= time.time() + 3600
    await api.ask("POST", "tokens?admin=true", admin, expect=403)

    brief = (await api.json("token", "--admin", "--for", "1s"))["token"]
    while "error" not in (answer := await api.get("me", brief, expect=None)):
        await asyncio.sleep(0.2)
    assert "has expired" in answer["error"]

    key = (key_file := api.folder / "state.db.key").read_bytes()
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert not any(
        key in file.read_bytes() for file in api.folder.glob("state.db*") if file.suffix in (".db", ".db-wal")
    )
    await api.command("token", "--revoke-all")
    assert "revoked" in (await api.get("me", admin, expect=401))["error"]
    assert "made token" in caplog.text and "revoked all" in caplog.text
    assert admin.rpartition(".")[2] not in caplog.text and alice.rpartition(".")[2] not in caplog.text

    for words in ([], ["--owner", "a b"], ["--admin", "--for", "2000d"], ["--admin", "--revoke-all"]):
        await api.command("token", *words, status=2)
    del api.config["web"]
    await api.reload()
    assert "listens on no port" in await api.command("token", "--admin", status=1)

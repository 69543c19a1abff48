"""A server that wants TLS and a SciToken. The issuer's key is put into its cache, so no issuer need run."""

import json
import sqlite3
import time
from contextlib import closing

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER = "https://localhost:21443"
AUDIENCE = "lab"


class Issuer:
    def __init__(self, federation):
        host, self._key = federation.host, ec.generate_private_key(ec.SECP256R1())
        self.certificates, cache = host.folder("certificates"), host.folder("keys")
        key, certificate = cache / "host.key", self.certificates / "host.pem"
        names = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
        host.run(
            "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate
        )
        host.run("openssl", "rehash", self.certificates)
        public = jwt.algorithms.ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True) | {"kid": "k", "alg": "ES256"}
        keys = {"jwks": {"keys": [public]}, **dict.fromkeys(("next_update", "expires"), int(time.time()) + 86400)}
        host.folder("keys/scitokens")
        with closing(sqlite3.connect(host.write("keys/scitokens/scitokens_cpp.sqllite", ""))) as database, database:
            database.execute("CREATE TABLE keycache (issuer text UNIQUE PRIMARY KEY NOT NULL, keys text NOT NULL)")
            database.execute("INSERT INTO keycache VALUES (?, ?)", (ISSUER, json.dumps(keys)))
        issuers = f"[Global]\naudience = {AUDIENCE}\n[Issuer lab]\nissuer = {ISSUER}\nbase_path = /store\n"
        trusted = host.write("scitokens.cfg", issuers)
        settings = [
            f"xrd.tls {certificate} {key}",
            f"xrd.tlsca certdir {self.certificates}",
            "xrootd.seclib libXrdSec.so",
            "sec.protocol ztn",
            "ofs.authorize",
            f"acc.authdb {host.write('nobody.authdb', '')}",
            f"ofs.authlib ++ libXrdAccSciTokens.so config={trusted}",
        ]
        federation.add("guarded", "\n".join([*settings, ""]), XDG_CACHE_HOME=str(cache))

    def token(self, scope):
        now = int(time.time())
        claims = {"iss": ISSUER, "sub": "ada", "scope": scope, "iat": now, "nbf": now - 60, "exp": now + 3600}
        claims |= {"wlcg.ver": "1.0", "aud": AUDIENCE, "jti": str(time.time_ns())}
        return jwt.encode(claims, self._key, "ES256", {"kid": "k"})

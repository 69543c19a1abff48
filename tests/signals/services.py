"""One local server that replies as the six services document."""

import asyncio
import base64
import threading
import time
from datetime import UTC, datetime

from aiohttp import web

KEY = "s3cr3t+Key/1"
HOUR, DAY = 3600, 86400
DE_LU = "10Y1001A1001A82H"
FEEDS = {
    "electricity-maps": ("carbon", {"feed": "electricity-maps", "zone": "DE", "key_file": "key"}),
    "uk": ("carbon", {"feed": "uk-carbon-intensity"}),
    "uk-region": ("carbon", {"feed": "uk-carbon-intensity", "zone": 13}),
    "uk-postcode": ("carbon", {"feed": "uk-carbon-intensity", "zone": "rg10"}),
    "watttime": ("carbon", {"feed": "watttime", "zone": "CAISO_NORTH", "user": "zoë", "key_file": "key"}),
    "entsoe": ("electricity", {"feed": "entsoe", "zone": DE_LU, "key_file": "key", "exchange_rate": 2}),
    "charts-price": ("electricity", {"feed": "energy-charts", "zone": "DE-LU", "exchange_rate": 1}),
    "charts-carbon": ("carbon", {"feed": "energy-charts", "zone": "DE"}),
    "prometheus": ("power", {"feed": "prometheus", "query": 'sum(pv{a="b&c"})', "unit": "kW", "fallback": "5kW"}),
}


def truth(unix_time):
    """What every service says of this time, in its own unit."""
    return 100 + 10 * (unix_time // HOUR % 24)


def iso(unix_time, form="%Y-%m-%dT%H:%MZ"):
    return datetime.fromtimestamp(unix_time, UTC).strftime(form)


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def grid(start, end, step):
    return range(int(start // step * step), int(end), step)


def a44(*series):
    kind = "Publication_MarketDocument"
    return f'<{kind} xmlns="urn:iec62325.351:tc57wg16:451-3:publicationdocument:7:3">{"".join(series)}</{kind}>'


def a44_series(start, end, minutes, prices, *, curve="A03", sequence=None, zone=DE_LU, currency="EUR", unit="MWH"):
    tag = "classificationSequence_AttributeInstanceComponent.position"
    points = (f"<Point><position>{n}</position><price.amount>{p}</price.amount></Point>" for n, p in prices.items())
    return (
        f'<TimeSeries><in_Domain.mRID codingScheme="A01">{zone}</in_Domain.mRID>'
        f"<currency_Unit.name>{currency}</currency_Unit.name><price_Measure_Unit.name>{unit}</price_Measure_Unit.name>"
        f"{f'<{tag}>{sequence}</{tag}>' if sequence else ''}<curveType>{curve}</curveType>"
        f"<Period><timeInterval><start>{iso(start)}</start><end>{iso(end)}</end></timeInterval>"
        f"<resolution>PT{minutes}M</resolution>{''.join(points)}</Period></TimeSeries>"
    )


def acknowledgement(text):
    kind, space = "Acknowledgement_MarketDocument", "urn:iec62325.351:tc57wg16:451-1:acknowledgementdocument:7:0"
    return f'<{kind} xmlns="{space}"><Reason><code>999</code><text>{text}</text></Reason></{kind}>'


class Services:
    """In a thread, so that commands can call it too. `fault` may answer a request first."""

    def __init__(self):
        self.requests = []
        self.fault = None
        self.tokens = []
        self.is_paid = True
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        app = web.Application(middlewares=[self._note])
        for path, handler in {
            "/v3/carbon-intensity/{what}": self._electricity_maps,
            "/intensity/{start}/{end}": self._uk,
            "/regional/intensity/{start}/{end}/{sort}/{zone}": self._uk,
            "/login": self._login,
            "/v3/{what}": self._watttime,
            "/api": self._entsoe,
            "/price": self._price,
            "/co2eq": self._co2eq,
            "/api/v1/{what}": self._prometheus,
        }.items():
            app.router.add_get(path, handler)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def site(self, name, **changes):
        kind, signal = FEEDS[name]
        return {kind: signal | {"url": self.url} | changes}

    def answer(self, body, status=200, only="", **headers):
        async def fault(request):
            if request.path.endswith(only):
                text = body if isinstance(body, str) else web.json_response(body).text
                return web.Response(
                    text=text, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()}
                )
            return None

        self.fault = fault

    def asked(self, ending=""):
        return sum(request.path.endswith(ending) for request in self.requests)

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @web.middleware
    async def _note(self, request, handler):
        self.requests.append(request)
        reply = await self.fault(request) if self.fault else None
        return await handler(request) if reply is None else reply

    async def _electricity_maps(self, request):
        what, now, zone = request.match_info["what"], time.time(), request.query["zone"]
        if request.headers.get("auth-token") != KEY:
            return web.json_response({"error": "Invalid auth-token"}, status=401)
        if what in ("forecast", "past-range") and not self.is_paid:
            return web.json_response({"error": "not in your plan"}, status=403)
        if what == "past-range":
            start, end = unix(request.query["start"]), unix(request.query["end"])
            if end - start > 10 * DAY:
                return web.json_response({"error": "range too long"}, status=400)
        else:
            start, end = now - (DAY if what == "history" else 0), now + (DAY if what == "forecast" else 1)
        rows = [
            {"datetime": iso(t, "%Y-%m-%dT%H:%M:%S.000Z"), "carbonIntensity": truth(t), "isEstimated": False}
            for t in grid(start, end, HOUR)
        ]
        return web.json_response(
            {"zone": zone} | (rows[0] if what == "latest" else {what.replace("past-range", "data"): rows})
        )

    async def _uk(self, request):
        path = request.match_info
        start = unix(path["start"])
        end = start + 47 * HOUR if path["end"] == "fw48h" else unix(path["end"])
        if end - start > 14 * DAY:
            return web.json_response({"error": {"code": "400 Bad Request", "message": "over 14 days"}}, status=400)
        rows = []
        for t in grid(start, end, 1800):
            is_measured = t + 1800 < time.time() and "zone" not in path
            intensity = {"forecast": 1, "actual": truth(t)} if is_measured else {"forecast": truth(t), "actual": None}
            rows.append({"from": iso(t), "to": iso(t + 1800), "intensity": intensity | {"index": "low"}})
        if "zone" not in path:
            return web.json_response({"data": rows})
        if path["sort"] == "regionid":
            return web.json_response({"data": {"regionid": int(path["zone"]), "data": rows}})
        return web.json_response({"data": [{"regionid": 12, "postcode": path["zone"], "data": rows}]})

    async def _login(self, request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(f'zoë:{KEY}'.encode()).decode()}":
            return web.Response(status=403, text="<html>Forbidden</html>")
        self.tokens.append(f"bearer-{len(self.requests)}")
        return web.json_response({"token": self.tokens[-1]})

    async def _watttime(self, request):
        query, now = request.query, time.time()
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return web.json_response({"error": "Jwt is expired"}, status=401)
        if request.match_info["what"] == "forecast":
            start, end = now, now + int(query.get("horizon_hours", 24)) * HOUR
        elif (end := unix(query["end"])) - (start := unix(query["start"])) > 32 * DAY:
            return web.json_response({"error": "over 32 days"}, status=400)
        rows = [{"point_time": iso(t, "%Y-%m-%dT%H:%M:%S+00:00"), "value": truth(t)} for t in grid(start, end, 300)]
        meta = {"region": query["region"], "signal_type": query["signal_type"], "units": "lbs_co2_per_mwh"}
        return web.json_response({"data": rows, "meta": meta | {"data_point_period_seconds": 300}})

    async def _entsoe(self, request):
        query = request.query
        if query["securityToken"] != KEY:
            return web.Response(status=401, text=acknowledgement("Authentication failed."))
        assert (query["documentType"], query["in_Domain"]) == ("A44", query["out_Domain"])
        start, end = (unix(f"{query[key][:8]}T{query[key][8:]}Z") for key in ("periodStart", "periodEnd"))
        days = grid(start, min(end, time.time() + 6 * HOUR), DAY)
        series = [
            a44_series(day, day + DAY, 15, prices, sequence=sequence, zone=query["in_Domain"])
            for day in days
            for sequence, prices in ((2, {1: 999}), (1, {4 * h + 1: truth(day + h * HOUR) for h in range(24)}))
        ]
        return web.Response(text=a44(*series[:100]))

    async def _price(self, request):
        times = list(grid(unix(request.query["start"]), min(unix(request.query["end"]), time.time() + 6 * HOUR), 900))
        reply = {"unix_seconds": times, "price": [truth(t) for t in times], "unit": "EUR / MWh"}
        return web.json_response(reply | {"license_info": "CC BY 4.0", "deprecated": False})

    async def _co2eq(self, request):
        query, now = request.query, time.time()
        if query["country"] != "de":
            return web.Response(status=404, text="no content available")
        start, end = (unix(query["start"]), unix(query["end"])) if "start" in query else (now - 3 * HOUR, now + DAY)
        times = list(grid(start, end, 900))
        measured = [truth(t) if t < now - HOUR else None for t in times]
        forecast = [truth(t) if now - HOUR <= t < now + 12 * HOUR else None for t in times]
        return web.json_response({"unix_seconds": times, "co2eq": measured, "co2eq_forecast": forecast})

    async def _prometheus(self, request):
        query, now = request.query, time.time()
        if request.match_info["what"] == "query":
            data = {"resultType": "vector", "result": [{"metric": {}, "value": [now, str(truth(now))]}]}
        else:
            times = grid(int(query["start"]), int(query["end"]), int(query["step"]))
            assert len(times) <= 11_000
            data = {"resultType": "matrix", "result": [{"metric": {}, "values": [[t, str(truth(t))] for t in times]}]}
        return web.json_response({"status": "success", "data": data})

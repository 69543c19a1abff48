"""A small log in each format. All begin on the day that starts at MIDNIGHT."""

import json

MIDNIGHT = 1709251200

SWF = f"""\
; Computer: a test
;   UnixStartTime: {MIDNIGHT}
1 90 5 100 8 -1 -1 4 600 2048 1 7 3 12 -1 -1 -1 -1
2 30 -1 0 2 -1 -1 -1 -1 -1 0 -1 -1 -1 -1 -1 -1 -1
3 95 10 -1 0 -1 -1 1 -1 -1 5 -1 -1 -1 -1 -1 -1 -1
4 99 10 50 -1 -1 -1 -1 -1 -1 1 7 3 -1 -1 -1 -1 -1
"""

CSV = """\
job,submit,runtime,cores,declared,user,executable,workflow,parents
1,2024-03-01T00:10:00Z,1250.5,1,3600,ada,split,9,
2,2024-03-01T00:10:00Z,30,4,,ada,align,9,1
3,2024-03-01T00:10:00Z,2000,2,7200,ada,merge,9,1 2
"""

SACCT = """\
JobID|User|Account|Submit|Start|End|State|Elapsed|Timelimit|NCPUS|NNodes|ReqMem|ReqTRES|JobName
10|ada|physics|2024-03-01T01:00:00|2024-03-01T01:01:00|2024-03-02T01:01:05|TIMEOUT|1-00:00:05|1-00:00:00|8|2|2Gn||fit
10.batch||physics|2024-03-01T01:01:00|2024-03-01T01:01:00|2024-03-02T01:01:05|CANCELLED|1-00:00:05||4|1|2Gn||batch
11_1|bo|bio|2024-03-01T02:00:00|2024-03-01T02:00:00|2024-03-01T02:00:30|FAILED|00:00:30|UNLIMITED|2|1|1G|gres/gpu=2|a
11_[2-9]|bo|bio|2024-03-01T02:00:00|Unknown|Unknown|PENDING|00:00:00|Partition_Limit|2|1|1G||a
12|bo|bio|2024-03-01T03:00:00|None|2024-03-01T03:05:00|CANCELLED by 7|00:00:00|01:00:00|1|1|0?||b
13|bo|bio|2024-03-01T04:00:00|2024-03-01T04:00:00|Unknown|RUNNING|00:10:00|01:00:00|1|1|500Mc||c
"""

_ENDED = {"ProcId": 0, "QDate": MIDNIGHT + 60, "JobStatus": 4, "JobStartDate": MIDNIGHT + 70, "Owner": "ada"}
_ADS = [
    _ENDED
    | {"ClusterId": 5, "JobCurrentStartDate": MIDNIGHT + 500, "CompletionDate": MIDNIGHT + 600}
    | {"RemoteWallClockTime": 400.0, "RequestCpus": 4, "RequestMemory": 2048, "RequestGPUs": 1, "MaxRuntime": 900}
    | {"AllowedExecuteDuration": 800, "AcctGroup": "physics", "Cmd": "/bin/fit"},
    _ENDED | {"ClusterId": 6, "JobStatus": 3, "RemoteWallClockTime": 25.0},
    _ENDED | {"ClusterId": 7, "JobUniverse": 7},
    _ENDED | {"ClusterId": 8, "JobStatus": 2},
    {"ClusterId": 9, "ProcId": 0, "QDate": MIDNIGHT, "JobStatus": 3},
]
CONDOR_JSON = json.dumps(_ADS, indent=1)
CONDOR_LONG = "\n".join("".join(f"{name} = {json.dumps(value)}\n" for name, value in ad.items()) for ad in _ADS)

_RUNS = [
    {"runtimeInSeconds": 2.5, "command": {"program": "split"}},
    {"runtimeInSeconds": 40, "command": {"program": "align"}, "memoryInBytes": 3 * 2**20},
]
WFFORMAT_14 = json.dumps(
    {
        "name": "genes",
        "workflow": {
            "executedAt": "20240301T000100+0000",
            "tasks": [
                {"name": "a", "id": "ID1", "parents": []} | _RUNS[0],
                {"name": "b", "id": "ID2", "parents": ["a"], "cores": 2} | _RUNS[1],
            ],
        },
    },
    indent=1,
)
WFFORMAT_15 = json.dumps(
    {
        "name": "genes",
        "workflow": {
            "specification": {"tasks": [{"id": "a", "children": ["b"]}, {"id": "b", "parents": ["a"]}]},
            "execution": {
                "executedAt": "2024-03-01T01:01:00+01:00",
                "tasks": [{"id": "b", "coreCount": 2} | _RUNS[1], {"id": "a"} | _RUNS[0]],
            },
        },
    },
    indent=1,
)

BY_FORMAT = {
    "swf": SWF,
    "csv": CSV,
    "sacct": SACCT,
    "condor-json": CONDOR_JSON,
    "condor-long": CONDOR_LONG,
    "wfformat": WFFORMAT_15,
}

"""A stand-in for a switch's gNMI server. Its counters rise at fixed rates."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from pygnmi.create_gnmi_path import gnmi_path_generator
from pygnmi.spec.v080 import gnmi_pb2 as pb
from pygnmi.spec.v080 import gnmi_pb2_grpc

MIB = 2**20
TAIL_DROP = {
    "DropType": "Buffer",
    "Reason": "Tail drop",
    "ReasonId": 503,
    "Severity": "Warning",
    "IngressPort": "swp1",
    "EgressPort": "swp2",
    "TrafficClass": 3,
    "Sip": "10.0.0.1",
}


def leaf(path, value):
    if isinstance(value, dict):
        typed = pb.TypedValue(json_ietf_val=json.dumps(value).encode())
    else:
        typed = pb.TypedValue(**{"string_val" if isinstance(value, str) else "uint_val": value})
    return pb.Update(path=gnmi_path_generator(path), val=typed)


def sonic(second):
    def text(**counters):
        return {name: str(value) for name, value in counters.items()}

    port = text(
        SAI_PORT_STAT_IF_OUT_OCTETS=40 * MIB * second, SAI_PORT_STAT_PFC_3_RX_PKTS=7 * second
    )
    queue = text(SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS=5 * second)
    watchdog = text(PFC_WD_STATUS="stormed", PFC_WD_QUEUE_STATS_DEADLOCK_DETECTED=second)
    group = text(SAI_INGRESS_PRIORITY_GROUP_STAT_XOFF_ROOM_WATERMARK_BYTES=8192)
    tables = {
        "COUNTERS/Ethernet*": {"Ethernet0": port},
        "COUNTERS/Ethernet*/Queues": {"Ethernet0:0": {}, "Ethernet0:3": {**queue, **watchdog}},
        "COUNTERS/Ethernet*/Pfcwd": {"Ethernet0:3": watchdog},
        "PERIODIC_WATERMARKS/Ethernet*/PriorityGroups": {"Ethernet0:3": group},
    }
    return {("COUNTERS_DB", path): [leaf(path, table)] for path, table in tables.items()}


def openconfig(second):
    """It lacks the Ethernet subtree."""
    state = "interfaces/interface[name=Ethernet1/2]/state"
    qos = "qos/interfaces/interface[interface-id=Ethernet1/2]"
    return {
        ("", "interfaces/interface/state"): [
            leaf(f"{state}/counters/in-octets", 30 * MIB * second),
            leaf(f"{state}/oper-status", "UP"),
        ],
        ("", "qos/interfaces/interface"): [
            leaf(f"{qos}/output/queues/queue[name=Ethernet1/2-3]/state/dropped-pkts", 2 * second),
            leaf(f"{qos}/switch-priority[priority=3]/state/counters/out-pause-pkts", 9 * second),
        ],
    }


def wjh(end):
    flows = [{**TAIL_DROP, "AggCount": count, "EndTimestamp": end} for count in (30, 12)]
    path = "interfaces/interface[name=swp1]/wjh/aggregate/buffer/reasons/reason[id=503]/state/drop"
    asked = "interfaces/interface/wjh/aggregate/buffer/reasons/reason/state/drop"
    return lambda _: {("netq", asked): [leaf(path, json.dumps(flows))]}


class Target(gnmi_pb2_grpc.gNMIServicer):
    """`tree` gives the updates for each target and path at a second. Use it in a `with`."""

    def __init__(self, tree, credentials=None, login=None, port=0):
        self.tree, self.login, self.denials = tree, login, 0
        self._stopped = threading.Event()
        self._streams = {}  # the latest of each address and port
        self._server = grpc.server(ThreadPoolExecutor(16))
        gnmi_pb2_grpc.add_gNMIServicer_to_server(self, self._server)
        address = f"127.0.0.1:{port}"
        if credentials:
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.stop(None).wait()
        self._stopped.set()

    def _admit(self, context):
        told = dict(context.invocation_metadata())
        if self.login and (told.get("username"), told.get("password")) != self.login:
            self.denials += 1
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong user or password")

    def Capabilities(self, request, context):
        self._admit(context)
        return pb.CapabilityResponse(supported_encodings=[pb.JSON_IETF])

    def Subscribe(self, requests, context):
        self._admit(context)
        peer, stream = context.peer(), object()
        self._streams[peer] = stream
        asked = next(requests).subscribe
        [one] = asked.subscription
        key = asked.prefix.target, "/".join(element.name for element in one.path.elem)
        if asked.encoding != pb.JSON_IETF or key not in self.tree(0):
            context.abort(grpc.StatusCode.NOT_FOUND, "no such path")
        while context.is_active():
            if self.tree is sonic and self._streams[peer] is not stream:
                # SONiC knows a client by its address and port, and keeps one stream for each.
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "queue: disposed")
            second = round(time.time())
            update = pb.Notification(timestamp=second * 10**9, update=self.tree(second)[key])
            yield pb.SubscribeResponse(update=update)
            yield pb.SubscribeResponse(sync_response=True)
            every_s = one.sample_interval / 1e9 if one.mode == pb.SAMPLE else 3600
            if self._stopped.wait(second + every_s - time.time()):
                return

"""A gRPC server with the kubelet's pod-resources service, and simulated pods."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto
# In the order of their numbers in Kubernetes's api.proto; a list is a repeated field.
MESSAGES = {
    "Devices": {"resource_name": "string", "device_ids": ["string"]},
    "Resource": {
        "cdi_devices": ["bytes"],
        "driver_name": "string",
        "pool_name": "string",
        "device_name": "string",
    },
    "Claim": {
        "class_name": "string",
        "claim_name": "string",
        "claim_namespace": "string",
        "claim_resources": ["Resource"],
    },
    "Container": {
        "name": "string",
        "devices": ["Devices"],
        "cpu_ids": ["int64"],
        "memory": ["bytes"],
        "dynamic_resources": ["Claim"],
    },
    "Pod": {"name": "string", "namespace": "string", "containers": ["Container"]},
    "Response": {"pod_resources": ["Pod"]},
}


def _response_type():
    file = descriptor_pb2.FileDescriptorProto(name="api.proto", package="v1", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number, label=Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, (kind,) = Field.LABEL_REPEATED, kind
            if kind in MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".v1.{kind}"
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("v1.Response"))


Response = _response_type()


class FakeKubelet:
    def __init__(self, socket):
        self.pods = {}  # NAMESPACE/NAME: device ids, and DRIVER=DEVICE for those from DRA
        self.garbage = None
        method = grpc.unary_unary_rpc_method_handler(lambda *_: self.garbage or self._list())
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", {"List": method})
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        self._server.add_insecure_port(f"unix:{socket}")
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _list(self):
        response = Response()
        for name, ids in self.pods.items():
            namespace, _, name = name.partition("/")
            pod = response.pod_resources.add(name=name, namespace=namespace)
            pod.containers.add(name="sidecar", cpu_ids=[1, 300])
            main = pod.containers.add(name="main")
            main.devices.add(resource_name="rdma/shared", device_ids=["0"])
            plain = [one for one in ids if "=" not in one]
            main.devices.add(resource_name="nvidia.com/gpu", device_ids=plain)
            for driver, device in (one.split("=") for one in ids if "=" in one):
                claim = main.dynamic_resources.add(claim_name="gpus", claim_namespace=namespace)
                claim.claim_resources.add(driver_name=driver, pool_name="n1", device_name=device)
        return response.SerializeToString()

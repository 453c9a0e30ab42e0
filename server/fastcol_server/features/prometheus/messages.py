"""The protobuf messages of remote write 1.0, and the Status with which OTLP reports a failure."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# A star marks a repeated field.
# Labels are bytes here, so that whoever writes a series many times encodes them once.
_MESSAGES = {
    "Label": [(1, "name", "string"), (2, "value", "string")],
    "Sample": [(1, "value", "double"), (2, "timestamp", "int64")],
    "Series": [(1, "labels", "*bytes"), (2, "samples", "*Sample"), (4, "histograms", "*bytes")],
    "Request": [(1, "series", "*Series")],
    "Status": [(1, "code", "int32"), (2, "message", "string")],
}


def _classes() -> list[Any]:
    file: Any = descriptor_pb2.FileDescriptorProto(name="write.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, written in fields:
            kind, label = written.lstrip("*"), "REPEATED" if "*" in written else "OPTIONAL"
            typed = {"type": f"TYPE_{kind.upper()}"}
            if kind in _MESSAGES:
                typed = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"}
            message.field.add(name=field, number=number, label=f"LABEL_{label}", **typed)
    classes = message_factory.GetMessages([file])
    return [classes[name] for name in _MESSAGES]


Label, Sample, Series, Request, Status = _classes()

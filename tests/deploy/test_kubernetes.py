import kubernetes_validate
import pytest
import yaml

from fastcol import __version__
from tests.deploy.commands import DEPLOY, parsed

OBJECTS = {
    one["kind"]: one
    for path in DEPLOY.glob("kubernetes/*.yaml")
    for one in yaml.safe_load_all(path.read_text())
}


def started(kind):
    """The container, and its options as fastcol reads them."""
    (container,) = OBJECTS[kind]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"fastcol:{__version__}"
    environ = {one["name"]: one.get("value", "from-the-pod") for one in container["env"]}
    return container, parsed(*container["args"], environ=environ)


def is_mounted(path, container, writable=False):
    mounts = (one for one in container["volumeMounts"] if not (writable and one.get("readOnly")))
    return any(f"{path}/".startswith(one["mountPath"] + "/") for one in mounts)


@pytest.mark.parametrize("kind", ["Namespace", "Service", "StatefulSet", "DaemonSet"])
def test_the_object_fits_the_schema(kind):
    kubernetes_validate.validate(OBJECTS[kind], "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(OBJECTS[kind] | {"spek": {}}, "1.33", strict=True)


def test_the_agent_finds_the_server_and_both_find_their_folders():
    (server, serving), (agent, sending) = started("StatefulSet"), started("DaemonSet")
    service = OBJECTS["Service"]
    assert sending.server[0].host == "{name}.{namespace}.svc".format_map(service["metadata"])
    ports = {one["name"]: one["port"] for one in service["spec"]["ports"]}
    assert ports == {"agents": serving.listen.port, "http": serving.http.port}
    assert (sending.server[0].port, sending.host) == (ports["agents"], "from-the-pod")
    assert serving.auth
    assert is_mounted(serving.data, server, writable=True)
    assert is_mounted(sending.state, agent, writable=True)
    assert is_mounted(sending.token_file, agent) and is_mounted(sending.host_root, agent)

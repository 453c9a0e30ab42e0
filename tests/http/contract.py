"""Makes requests to a server, and holds both sides to its OpenAPI description."""

import json
import urllib.error
import urllib.parse
import urllib.request

from jsonschema import Draft202012Validator

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def closed(schema):
    """As published, an object may gain fields. Here one that is not described is a fault."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    is_object = schema.get("type") == "object" and "properties" in schema
    return {k: closed(v) for k, v in schema.items()} | (
        {"additionalProperties": False} if is_object else {}
    )


class Contract:
    def __init__(self, server, headers):
        self._url, self._headers = server.url, headers
        self.document = json.loads(server.request("/api/v1/openapi.json", None, headers)[1])
        self._closed = closed(self.document)
        self.operations = {
            (method.upper(), path): operation
            for path, methods in self._closed["paths"].items()
            for method, operation in methods.items()
        }
        self.answered, self._seen = set(), set()

    def __call__(
        self, path, method="GET", body=None, media=None, status=200, headers=None, **query
    ):
        """Write `start` and `end` for from and to. Gives the answer, as JSON where it is that."""
        path = path if path.startswith("/") else f"/api/v1/{path}"
        operation = self.operations[method, path]
        query = {{"start": "from", "end": "to"}.get(k, k): v for k, v in query.items()}
        if body is not None and not isinstance(body, bytes):
            body, media = json.dumps(body).encode(), "application/json"
        if status < 300:
            self._check_request(operation, query, body, media)
        spelt = {k: json.dumps(v) if isinstance(v, bool) else v for k, v in query.items()}
        headers = {**(self._headers if headers is None else headers)}
        headers |= {"Content-Type": media} if media else {}
        address = f"{self._url}{path}?{urllib.parse.urlencode(spelt, True)}"
        try:
            reply = _DIRECT.open(urllib.request.Request(address, body, headers, method=method))
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            data, kind = reply.read(), reply.headers.get_content_type()
        assert reply.status == status, (path, data)
        responses = operation["responses"]
        described = self._resolved(responses.get(str(status)) or responses["default"])
        self.answered |= {(method, path)} if status < 300 else set()
        if not data and "content" not in described:
            return None
        schema = described["content"][kind]["schema"]
        if kind != "application/json":
            return data
        self._validate(answer := json.loads(data), schema, path)
        self._note(answer, schema)
        return answer

    def unseen(self):
        """The described fields that no answer has had."""
        return sorted(
            where
            for (method, path), operation in self.operations.items()
            for status, response in operation["responses"].items()
            if status.startswith("2") and "application/json" in response.get("content", ())
            for where, schema in self._fields(
                response["content"]["application/json"]["schema"], f"{method} {path} "
            )
            if id(schema) not in self._seen
        )

    def _check_request(self, operation, query, body, media):
        parameters = {one["name"]: one for one in operation["parameters"]}
        assert {n for n, one in parameters.items() if one["required"]} <= query.keys()
        for name, value in query.items():
            self._validate(value, parameters[name]["schema"], name)
        assert (body is not None) == ("requestBody" in operation)
        if body is not None:
            schema = operation["requestBody"]["content"][media]["schema"]
            if media == "application/json":
                self._validate(json.loads(body), schema, "the body")

    def _validator(self, schema):
        return Draft202012Validator({**schema, "components": self._closed["components"]})

    def _validate(self, value, schema, what):
        errors = self._validator(schema).iter_errors(value)
        inner = (one for error in errors for one in error.context or [error])
        assert not (found := {f"{e.json_path}: {e.message[:200]}" for e in inner}), (what, found)

    def _resolved(self, schema):
        if "$ref" not in schema:
            return schema
        _, _, group, name = schema["$ref"].split("/")
        return self._closed["components"][group][name]

    def _note(self, value, schema):
        self._seen.add(id(schema))
        schema = self._resolved(schema)
        for one in schema.get("anyOf", ()):
            if isinstance(value, dict | list) and self._validator(one).is_valid(value):
                self._note(value, one)
        if isinstance(value, dict) and schema.get("type") == "object":
            for name, item in value.items():
                own = schema.get("properties", {}).get(name, schema["additionalProperties"])
                self._note(item, own)
        elif isinstance(value, list) and "items" in schema:
            for item in value:
                self._note(item, schema["items"])

    def _fields(self, schema, where):
        schema = self._resolved(schema)
        for name, one in schema.get("properties", {}).items():
            yield f"{where}.{name}", one
            yield from self._fields(one, f"{where}.{name}")
        for one in (
            *schema.get("anyOf", ()),
            schema.get("items"),
            schema.get("additionalProperties"),
        ):
            if one:
                yield from self._fields(one, where)

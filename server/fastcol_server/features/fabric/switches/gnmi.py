"""Keeps gNMI subscriptions open. Only the child process that does so imports this."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Any

import grpc
import orjson
from google.protobuf.message import DecodeError
from pygnmi.spec.v080 import gnmi_pb2 as pb

from fastcol import limits
from fastcol.backoff import Backoff
from fastcol.errors import BadInput
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import TooLarge, count_messages, require_within
from fastcol_server.features.fabric.switches.cadence import Reading
from fastcol_server.features.fabric.switches.drops import Drop
from fastcol_server.features.fabric.switches.leaves import LEAVES, bare, elements, found_in
from fastcol_server.features.fabric.switches.switch import Switch
from fastcol_server.features.fabric.switches.targets import PATHS, Access, Subscription, Target

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 60
# A missing path seldom appears, and a wrong password that is tried often locks the account.
SLOW_PAUSE_S = 600
ANSWER_WITHIN_S = 30
PATH_PARTS = 128
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or channels would share a connection
    ("grpc.max_reconnect_backoff_ms", 10_000),
    # A stream of drops is silent for days. Servers hang up on pings closer than five minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_CODE = grpc.StatusCode
_LACKS_PATH = (_CODE.NOT_FOUND, _CODE.INVALID_ARGUMENT, _CODE.UNIMPLEMENTED)
_DENIED = (_CODE.UNAUTHENTICATED, _CODE.PERMISSION_DENIED)
_JSON = ("json_val", "json_ietf_val")
_SCALARS = ("uint_val", "int_val", "string_val", "ascii_val", "double_val", "float_val")


def read_response(data: bytes) -> Any:
    """Refuses a message that holds more items than is allowed."""
    if len(data) <= limits.ITEMS_IN_PUSH:  # an item takes a byte at least
        return pb.SubscribeResponse.FromString(data)
    items = count_messages(pb.SubscribeResponse.DESCRIPTOR, data).total()
    require_within(items, limits.ITEMS_IN_PUSH, "items in a message")
    response = pb.SubscribeResponse.FromString(data)
    for update in response.update.update:
        value = update.val  # a list of drops is JSON within a string
        if text := value.json_val or value.json_ietf_val or value.string_val.encode():
            items += count_json(text)[0]
    require_within(items, limits.ITEMS_IN_PUSH, "items in a message")
    return response


def found_in_notification(notification: Any) -> Iterator[Reading | Drop]:
    prefix_names, prefix_keys = _path(notification.prefix, (), {})
    for update in notification.update:
        form, path = update.val.WhichOneof("value"), update.path
        if form in _JSON:
            try:
                value = orjson.loads(getattr(update.val, form))
            except orjson.JSONDecodeError:
                continue
        elif form in _SCALARS and (not path.elem or bare(path.elem[-1].name) in LEAVES):
            value = getattr(update.val, form)
        else:
            continue
        yield from found_in(*_path(path, prefix_names, prefix_keys), value)


def _path(
    path: Any, names: tuple[str, ...], keys: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    for element in path.elem:
        if len(names) + len(keys) > PATH_PARTS:
            raise TooLarge(f"it has a path of over {PATH_PARTS} names and keys")
        names += (bare(element.name),)
        if own := element.key:
            keys = {**keys, **{f"{names[-1]}_{key}": own[key] for key in own}}
    return names, keys


class Subscriber:
    """One address of one switch."""

    def __init__(self, target: Target, access: Access, switch: Switch) -> None:
        self._target, self._access, self._switch = target, access, switch
        self._streams = [one for name in target.paths for one in PATHS[name]]
        self._heard = False
        self._logged = ""
        switch.problems.update((one.path, None) for one in self._streams)

    async def run(self) -> None:
        backoff = Backoff(FIRST_PAUSE_S, LONGEST_PAUSE_S, jitter=(0.5, 1))
        next(backoff)  # the shortest pause is for a switch that has just streamed
        while True:
            self._heard, access = False, self._files()
            problem, is_denied = await self._connected()
            for one in self._streams:
                self._switch.lacking.discard(one.path)
                self._note(one, problem)
            if self._heard:
                backoff.reset()
            await asyncio.sleep(next(backoff))
            until = time.monotonic() + SLOW_PAUSE_S
            while is_denied and time.monotonic() < until and self._files() == access:
                await asyncio.sleep(FIRST_PAUSE_S)

    def _files(self) -> object:
        try:
            return self._access.login(), self._access.pems()
        except BadInput:
            return None

    async def _connected(self) -> tuple[str, bool]:
        """Until a connection is of no more use. Gives why, and whether access was denied."""
        tasks: list[asyncio.Task[None]] = []
        try:
            login = self._access.login()
            async with AsyncExitStack() as stack:
                # SONiC keeps one stream for each connection, and ends the one before it.
                channels = [await stack.enter_async_context(self._channel()) for _ in self._streams]
                encoding = await _encoding(channels[0], login)
                tasks = [
                    asyncio.create_task(self._keep(channel, login, encoding, one))
                    for channel, one in zip(channels, self._streams, strict=True)
                ]
                await asyncio.gather(*tasks)
        except grpc.RpcError as error:
            return _described(error), error.code() in _DENIED
        except TimeoutError:
            return "the switch has fallen silent", False
        except BadInput as error:
            return str(error), False
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        raise AssertionError("streams end only by failing")

    def _channel(self) -> Any:
        target = self._target
        address = f"dns:///{target.address}"  # so that no name is taken for another scheme
        if not target.tls:
            return grpc.aio.insecure_channel(address, _OPTIONS)
        named = [("grpc.ssl_target_name_override", target.tls_name)] if target.tls_name else []
        credentials = grpc.ssl_channel_credentials(*self._access.pems())
        return grpc.aio.secure_channel(address, credentials, [*_OPTIONS, *named])

    async def _keep(self, channel: Any, login: Any, encoding: int, one: Subscription) -> None:
        """Retries after an error of this path. One of the whole connection is raised."""
        backoff = Backoff(FIRST_PAUSE_S, LONGEST_PAUSE_S)
        while True:
            try:
                await self._stream(channel, login, encoding, one)
                self._note(one, "the switch has ended the stream")
            except DecodeError:
                self._note(one, "the switch has sent what is not gNMI")
            except TooLarge as error:
                self._note(one, str(error))
            except grpc.RpcError as error:
                if error.code() in (_CODE.UNAVAILABLE, _CODE.UNAUTHENTICATED):
                    raise
                if error.code() in _LACKS_PATH:
                    self._switch.lacking.add(one.path)
                    backoff.base_s = SLOW_PAUSE_S
                self._note(one, _described(error))
            await asyncio.sleep(next(backoff))

    async def _stream(self, channel: Any, login: Any, encoding: int, one: Subscription) -> None:
        switch = self._switch
        call = channel.stream_stream("/gnmi.gNMI/Subscribe")(metadata=login)
        try:
            # The request side stays open: some switches end a subscription when it closes.
            with_request = _request(one, encoding, switch.interval).SerializeToString()
            await asyncio.wait_for(_write(call, with_request), ANSWER_WITHIN_S)
            if not one.is_sampled:
                self._note(one, "")
            timeout_s = None
            while (data := await asyncio.wait_for(call.read(), timeout_s)) is not grpc.aio.EOF:
                response = read_response(data)
                stamp = response.update.timestamp / 1e9
                switch.take(found_in_notification(response.update), stamp, time.time())
                self._heard = True
                switch.lacking.discard(one.path)
                self._note(one, "")
                # A path with nothing under it may stay silent. One that had values may not.
                if one.is_sampled and response.update.update:
                    timeout_s = 3 * switch.interval + ANSWER_WITHIN_S
        finally:
            call.cancel()

    def _note(self, one: Subscription, problem: str) -> None:
        switch = self._switch
        before, switch.problems[one.path] = switch.problems[one.path], problem
        if problem and one.path in switch.lacking:
            if before != problem and problem != self._logged:
                log.info("%s does not offer %s: %r", switch.name, one.path, problem)
        elif problem and problem != self._logged:
            log.warning("%s at %s will be tried again: %r", *self._target[:2], problem)
            self._logged = problem
        elif before and self._logged and one.is_sampled and not problem:
            log.info("%s streams again", switch.name)
            self._logged = ""


async def _write(call: Any, request: bytes) -> None:
    try:
        await call.write(request)
    except asyncio.InvalidStateError:  # it has failed already, and reading tells why
        return


async def _encoding(channel: Any, login: Any) -> int:
    """Asking also tries the password once, and not once for each stream."""
    ask = channel.unary_unary("/gnmi.gNMI/Capabilities")
    try:
        answer = await ask(b"", metadata=login, timeout=ANSWER_WITHIN_S)
        offered = pb.CapabilityResponse.FromString(answer).supported_encodings
    except DecodeError:
        offered = ()
    except grpc.RpcError as error:
        if error.code() in (_CODE.UNAVAILABLE, _CODE.DEADLINE_EXCEEDED, _CODE.UNAUTHENTICATED):
            raise
        offered = ()
    return int(next((one for one in (pb.PROTO, pb.JSON_IETF) if one in offered), pb.JSON))


def _request(one: Subscription, encoding: int, interval: int) -> Any:
    path = pb.Path(elem=[pb.PathElem(name=name, key=keys) for name, keys in elements(one.path)])
    sampled = {"mode": pb.SAMPLE, "sample_interval": interval * 10**9} if one.is_sampled else {}
    return pb.SubscribeRequest(
        subscribe=pb.SubscriptionList(
            prefix=pb.Path(target=one.target),
            subscription=[pb.Subscription(path=path, **sampled)],
            mode=pb.SubscriptionList.STREAM,
            encoding=encoding,
        )
    )


def _described(error: Any) -> str:
    details = (error.details() or "").rpartition("last error: ")[2]
    return f"{error.code().name.lower().replace('_', ' ')}: {details}"

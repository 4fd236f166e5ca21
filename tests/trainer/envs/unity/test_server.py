from types import SimpleNamespace

import grpc
import pytest

from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.server import Server


def test_the_server_answers_refuses_what_is_too_large_and_stops(monkeypatch):
    monkeypatch.setattr(messages, "GRPC_OPTIONS", (("grpc.max_receive_message_length", 1000),))
    server = Server(SimpleNamespace(answer=lambda request: request))
    port = server.listen("127.0.0.1", 0, or_any_port=False)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary(f"/{messages.SERVICE}/{messages.METHOD}")
        for refused, size, code in [
            (channel.unary_unary("/Other/Method"), 0, grpc.StatusCode.UNIMPLEMENTED),
            (call, 2000, grpc.StatusCode.RESOURCE_EXHAUSTED),
        ]:
            with pytest.raises(grpc.RpcError) as error:
                refused(bytes(size), timeout=10)
            assert error.value.code() == code
        request = messages.UnityMessage(header={"status": 200}).SerializeToString()
        assert call(request, timeout=10) == request
        server.stop()
        with pytest.raises(grpc.RpcError):
            call(request, timeout=10)

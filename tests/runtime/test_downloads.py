import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest

from vlodtta_lib import downloads
from vlodtta_lib.errors import MissingError, UserError
from vlodtta_lib.runtime import checkpoints

CONTENT = b"weights" * 1000
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Answers with the statuses in `responses` and then with 200. "truncated" closes the body early."""
    state = SimpleNamespace(responses=[], requests=[], user_agents=[], delays=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "model" not in self.path:  # huggingface_hub also asks its endpoint for client settings
                self.send_error(404)
                return
            state.requests.append(f"{self.command} {self.path}")
            state.user_agents.append(self.headers["User-Agent"])
            response = state.responses.pop(0) if state.responses else 200
            self.send_response(200 if response == "truncated" else response)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.send_header("ETag", f'"{DIGEST}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            if response == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(CONTENT[:100] if response == "truncated" else CONTENT)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *arguments):
            pass

    monkeypatch.delenv("VLODTTA_OFFLINE")
    monkeypatch.setenv("VLODTTA_DATA", str(tmp_path))
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=state.delays.append))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        state.address = f"http://127.0.0.1:{http_server.server_port}"
        state.url = f"{state.address}/model.pt"
        yield state
        http_server.shutdown()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.address)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
    return server


def test_locate_weights_downloads_once_with_our_user_agent(server, tmp_path):
    paths = [checkpoints.locate_weights(None, "model.pt", server.url, DIGEST) for _ in range(2)]
    assert paths == [tmp_path / "checkpoints" / "model.pt"] * 2
    assert paths[0].read_bytes() == CONTENT
    assert [agent.partition("/")[0] for agent in server.user_agents] == ["vlodtta"]


def test_locate_weights_never_substitutes_a_download_for_the_users_path(server, tmp_path):
    with pytest.raises(MissingError, match=r"typo\.pt are not in"):
        checkpoints.locate_weights(tmp_path / "typo.pt", "model.pt", server.url)
    assert server.requests == []


def test_download_file_retries_transient_failures_and_honours_retry_after(server, tmp_path):
    server.responses = [429, 503, "truncated"]
    assert downloads.download_file(server.url, tmp_path / "model.pt", DIGEST).read_bytes() == CONTENT
    assert server.delays == [7, 2, 4]


@pytest.mark.parametrize(("status", "request_count"), [(404, 1), (429, downloads.MAX_ATTEMPTS)])
def test_locate_weights_reports_a_failed_download_without_repeating_it(
    server, tmp_path, status, request_count
):
    server.responses = [status] * 10
    for _ in range(2):
        with pytest.raises(MissingError, match=f"HTTP {status}.*Put the weights model.pt in"):
            checkpoints.locate_weights(None, "model.pt", server.url)
    assert len(server.requests) == request_count
    assert list((tmp_path / "checkpoints").iterdir()) == []


def test_download_file_keeps_no_file_with_a_wrong_checksum(server, tmp_path):
    with pytest.raises(UserError, match="does not have the checksum"):
        downloads.download_file(server.url, tmp_path / "model.pt", "0" * 64)
    assert list(tmp_path.iterdir()) == []


def test_download_file_makes_no_request_when_offline(server, tmp_path, monkeypatch):
    monkeypatch.setenv("VLODTTA_OFFLINE", "1")
    with pytest.raises(MissingError, match="VLODTTA_OFFLINE"):
        downloads.download_file(server.url, tmp_path / "model.pt")
    assert server.requests == []


def test_disable_downloads_reports_pending_files_without_a_request(hub):
    with downloads.disable_downloads():
        with pytest.raises(downloads.PendingDownloadError):
            checkpoints.locate_weights(None, "model.pt", hub.url)
        with pytest.raises(downloads.PendingDownloadError):
            checkpoints.download_hub_file("owner/name", "model.safetensors")
    assert hub.requests == []


def test_download_hub_file_retries_a_429_and_requests_the_pinned_revision(hub, monkeypatch):
    monkeypatch.setitem(checkpoints.HUB_REVISIONS, "owner/name", "a" * 40)
    hub.responses = [429]
    assert checkpoints.download_hub_file("owner/name", "model.bin").read_bytes() == CONTENT
    assert hub.delays == [7]
    assert hub.requests[-1] == f"GET /owner/name/resolve/{'a' * 40}/model.bin"
    request_count = len(hub.requests)
    checkpoints.download_hub_file("owner/name", "model.bin")
    assert len(hub.requests) == request_count


def test_download_hub_file_names_a_refused_repository(hub):
    hub.responses = [403]
    with pytest.raises(MissingError, match=r"HTTP 403.*hf download owner/name"):
        checkpoints.download_hub_file("owner/name", "model.bin")

"""How the browser is led to the explorer, with no token on its command line."""

import queue
import stat
import webbrowser
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from browsing import settled

from attnwh.explorer import browser as opening


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """The addresses that a browser is started with, by a user whose home is a new folder."""
    (tmp_path / "my home").mkdir()
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "my home")
    addresses = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", lambda address: addresses.put(address) or True)
    return addresses


def test_the_token_is_in_a_file_that_only_the_user_can_read(shared, launched):
    with shared.ui() as explorer:
        address, token = launched.get(timeout=60), explorer.url.partition("token=")[2]
        assert token not in address
        path = Path(url2pathname(urlsplit(address).path))
        assert token in path.read_text()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert path.parent == Path.home() and not path.name.startswith(".")  # where a sandboxed browser may read
    assert list(Path.home().iterdir()) == []


def test_the_file_leads_a_browser_to_the_explorer(shared, browser, launched):
    with shared.ui() as explorer, browser.new_page() as page:
        page.goto(launched.get(timeout=60), wait_until="commit")
        page.wait_for_url(lambda url: url.startswith(explorer.url))
        assert "gpt2" in settled(page).inner_text("main")


def test_the_file_does_not_wait_for_the_explorer_to_close(launched, monkeypatch):
    monkeypatch.setattr(opening, "LIFETIME", 0)
    opening.Redirect("http://127.0.0.1:1/?token=secret")._timer.join()
    assert list(Path.home().iterdir()) == []


def test_without_a_home_no_browser_gets_the_token(shared, launched, capsys):
    Path.home().rmdir()
    with shared.ui():
        assert "No browser was opened" in capsys.readouterr().err
    assert launched.empty()

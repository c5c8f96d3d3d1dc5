"""Signing in, and the sample of a batch. The page itself is tested in a browser, in tier two."""

import base64
import re
import sys
import time

import httpx
import numpy as np
import pytest

import feedline as fl
from feedline_service.commands.serving import greeting
from feedline_service.monitoring.samples import as_sample
from feedline_service.monitoring.signin import KEY_HEADER, LINK_SECONDS, Sessions
from feedline_service.server import listening
from feedline_service.settings import Settings
from tests.support.bottlenecks import numbers, register
from tests.support.pictures import encoded, opened, picture


@pytest.fixture
def browser(server):
    with httpx.Client(base_url=server.url, trust_env=False) as browser:
        yield browser


def key_in(page):
    return re.search('name="key" content="(.*)"', page.text)[1]


def test_the_link_signs_in_once_and_only_to_look(server, client, browser):
    id = register(client, numbers(3))
    assert [browser.get(path).status_code for path in ("/", "/stats", "/metrics")] == [401] * 3
    page = browser.get(server.link)
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'sha")
    assert server.token not in f"{server.link} {page.text} {page.headers}"
    browser.headers[KEY_HEADER] = key_in(page)
    assert browser.get(f"/pipelines/{id}/sample").json()[0]["leaves"][0]["values"] == ["0"]
    assert browser.get(f"/pipelines/{id}/stats").json()["id"] == id
    assert browser.get(f"/pipelines/{id}/stream").status_code == 401
    assert browser.delete(f"/pipelines/{id}").status_code == 401
    assert browser.post("/pipelines", json={"steps": [numbers(1)]}).status_code == 401
    assert browser.get(server.link).status_code == 401


def test_a_server_on_a_network_prints_its_link_only_to_a_terminal(tmp_path, capsys, monkeypatch):
    with listening(Settings.load(port=0, state=tmp_path)) as server:
        assert "code=" in greeting(server)
        server.is_on_loopback = False
        assert "code=" not in greeting(server)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        assert "code=" in greeting(server)


def test_the_form_takes_the_token_and_its_cookie_opens_no_data(server, browser):
    for wrong in ("", "é", server.token[:-1], "x" * 10_000):
        assert browser.post("/sign-in", data={"token": wrong}).status_code == 401
    assert not browser.cookies
    assert key_in(browser.post("/sign-in", data={"token": server.token}))
    (cookie,), page = browser.cookies.values(), browser.get("/")
    assert (page.status_code, key_in(page)) == (200, "")
    assert browser.get("/stats", headers={KEY_HEADER: cookie}).status_code == 401


def test_links_and_keys_expire_and_replicas_share_keys(monkeypatch):
    sessions, now = Sessions(["token"]), time.time()
    code, key = sessions.link("").partition("=")[2], sessions.grant("key")
    assert Sessions(["token"]).admits("key", key) and not Sessions(["other"]).admits("key", key)
    assert not any(sessions.admits("key", wrong) for wrong in [None, ".", f"9{key}", "é.é"])
    monkeypatch.setattr(time, "time", lambda: now + LINK_SECONDS + 5)
    assert not sessions.redeem(code) and sessions.admits("key", key)
    monkeypatch.setattr(time, "time", lambda: now + 13 * 3600)
    assert not sessions.admits("key", key)


def pictures_of(leaf):
    urls = as_sample(leaf)["leaves"][0]["pictures"]
    return [np.array(opened(base64.b64decode(url.partition(",")[2]))) for url in urls]


RGB = np.stack([picture(20, 30, seed) for seed in range(5)])


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        (RGB, RGB),
        (RGB[0], RGB[:1]),
        (RGB.transpose(0, 3, 1, 2), RGB),
        (RGB.astype(np.float32) / 255, RGB),
        (RGB[..., 0], RGB[..., 0]),
        (RGB[..., :1], RGB[..., 0]),
        (np.array([encoded(RGB[0], "PNG"), b"<svg onload='alert(1)'/>"], object), RGB[:1]),
        (encoded(RGB[0], "PNG"), RGB[:1]),
        (np.zeros((64, 40), np.float32), []),
        (np.zeros((4, 32, 80), np.float32), []),
        (np.zeros((0, 32, 32, 3), np.uint8), []),
        (RGB.astype(np.int64), []),
    ],
    ids=lambda _: "",
)
def test_images_become_pictures(leaf, expected):
    np.testing.assert_array_equal(pictures_of(leaf), expected)


def test_normalized_pictures_are_stretched_and_a_sample_stays_small():
    (shown,) = pictures_of(np.linspace(-2, 2, 8 * 8 * 3).reshape(8, 8, 3))
    assert (shown.min(), shown.max()) == (0, 255)
    ragged = fl.Ragged(np.arange(100), np.array([0, 100]))
    many = {f"camera {n}": np.zeros((50, 8, 8, 3), np.uint8) for n in range(100)}
    sample = as_sample({"text": "x" * 10**6, "ragged": ragged, **many})
    text, rows, *cameras = sample["leaves"]
    assert (text["type"], len(text["values"][0])) == ("str", 161)
    assert (rows["type"], rows["values"][-1]) == ("ragged of int64[100]", "7")
    assert (sum(len(each["pictures"]) for each in cameras), sample["left_out"]) == (36, 38)

"""The status page in headless Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import feedline as fl
from tests.support.bottlenecks import (
    MARKUP,
    PlantedServer,
    Trainer,
    batches,
    calling,
    dawdle,
    numbers,
    refuse_tenths,
    register,
)
from tests.support.pictures import picture

FIRST_PIXEL = """async (image) => {
    await image.decode();
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return [image.naturalHeight, image.naturalWidth, ...canvas.getImageData(0, 0, 1, 1).data];
}"""
# In one call, as the page may be drawn again between two.
BOXES = '[...document.querySelectorAll(".box")].map((box) => box.getBoundingClientRect().toJSON())'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(private_state, tmp_path_factory):
    with PlantedServer(tmp_path_factory.mktemp("page")) as server:
        yield server


@pytest.fixture
def client(client):
    yield client
    for pipeline in client.list():
        client.delete(pipeline["id"])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        assert path, "install Chromium, as Debian's package chromium"
        # It has nothing to look up but loopback.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[rules])


@pytest.fixture
def page(browser, server):
    """Afterwards it must have had no dialog, no error, and nothing from elsewhere."""
    faults, asked = [], []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert faults == []
    assert [url for url in asked if not url.startswith((server.url, "data:"))] == []


def sign_in(page, server):
    page.goto(server.url)
    page.get_by_label("Token").fill(server.token)
    page.get_by_role("button", name="Sign in").click()


def test_the_link_opens_the_page_once(page, server):
    page.goto(server.link)
    expect(page.get_by_text("No pipelines yet")).to_be_visible()
    assert (page.url, page.evaluate("document.cookie")) == (f"{server.url}/", "")
    assert page.reload().status == 200
    expect(page.get_by_text("No pipelines yet")).to_be_visible()
    page.evaluate("localStorage.clear()")
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(server.link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_the_graph_marks_the_bottleneck_and_markup_stays_text(page, server, client):
    worded = {"op": "map", "fn": f"lambda x: {{{MARKUP!r}: {MARKUP!r}, 'x': x}}"}
    id = register(
        client,
        {"op": "sample_from_datasets", "datasets": [{"steps": [numbers()]}] * 2},
        {"op": "map", "fn": calling(refuse_tenths, message=MARKUP)},
        {"op": "ignore_errors"},
        {"op": "map", "fn": calling(dawdle, seconds=0.01), "num_parallel_calls": 1, "name": MARKUP},
        {"op": "latency_stats", "tag": MARKUP},
        worded,
        batches(4),
        name=MARKUP,
    )
    with Trainer(client.stream(id, 0, 2)), Trainer(client.stream(id, 1, 2, transport="websocket")):
        sign_in(page, server)
        marked = page.locator(".box.bottleneck")
        expect(marked.locator(".name")).to_have_text(f"map {MARKUP!r}")
        expect(marked.locator(".figure")).to_contain_text("/s")
        expect(page.locator("#verdict")).to_contain_text(f"is step 4 (map {MARKUP!r}).")
        stages = client.stats(id)["stages"]
        expect(page.locator("button.box")).to_have_count(len(stages))
        expect(page.locator(".graph path")).to_have_count(sum(len(s["inputs"]) for s in stages) + 2)
        expect(page.locator("#readers tbody tr")).to_contain_text(["0 of 2", "1 of 2"])
        sent = page.locator("#figures strong").last
        expect(sent).not_to_have_text(sent.inner_text())
        page.locator("button.box", has_text="sample_from").click()
        expect(page.locator("#stage")).to_contain_text("Shares")
    for place in ("#title h2", "nav .name", "#sample code >> nth=0"):
        expect(page.locator(place)).to_have_text(MARKUP)
    for place in ("#errors", "#aggregators"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.title() == f"{MARKUP} · Feedline"
    expect(page.locator("img")).to_have_count(0)
    boxes = page.evaluate(BOXES)
    assert max(box["x"] + box["width"] for box in boxes) <= 1280
    assert len({(box["x"], box["y"]) for box in boxes}) == len(boxes)


def test_images_are_pictures_and_a_failure_is_shown(page, server, client):
    images = np.stack([picture(30, 40, seed) for seed in range(3)])
    broken = register(
        client, numbers(20), {"op": "map", "fn": calling(refuse_tenths, message="no")}, batches(20)
    )
    client.register(fl.Dataset.from_tensor_slices({"image": images}).batch(3), "pictures")
    sign_in(page, server)
    expect(page.locator("#sample img")).to_have_count(3)
    for shown, image in zip(page.locator("#sample img").all(), images, strict=True):
        assert shown.evaluate(FIRST_PIXEL) == [30, 40, *image[0, 0], 255]
    with pytest.raises(fl.DataError):
        list(client.stream(broken))
    page.get_by_role("link", name=broken).click()
    expect(page.locator("#errors")).to_contain_text("The stream of rank 0 failed")
    expect(page.locator("#sample")).to_contain_text("ValueError: no")
    page.reload()  # must not send the form again
    expect(page.locator("#title")).to_contain_text(broken)
    client.delete(broken)
    expect(page.locator("#title h2")).to_have_text("pictures")


def test_answers_from_several_replicas_are_joined(page, server, client):
    id = register(client, numbers(), batches(100), name="shared")
    with (
        PlantedServer(server.data) as second,
        second.client() as other,
        Trainer(client.stream(id, 0, 2), 0.1),
        Trainer(other.stream(id, 1, 2), 0.1),
    ):
        asked = []

        def in_turn(route):
            """A load balancer. The first replica's sign-in must be good for the second."""
            url = route.request.url
            asked.append(url)
            url = url.replace(server.url, second.url) if asked.count(url) % 2 else url
            route.fulfill(response=route.fetch(url=url))

        page.route("**/stats", in_turn)
        sign_in(page, server)
        expect(page.locator("#readers tbody tr")).to_contain_text(["0 of 2", "1 of 2"])
        expect(page.locator("nav .note")).to_contain_text("2 readers")
        expect(page.locator("#replica-choice button")).to_have_count(2)
        page.unroute_all(behavior="wait")

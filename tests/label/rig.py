"""Folders to label, and a client that speaks as the page does."""

import csv
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from PIL import Image
from starlette.testclient import TestClient
from stream.rig import COLOURS, draw

from foresift.app.label.api import create_app
from foresift.app.label.server import Start, open_session


def write_photos(folder, count=90):
    """Photos of each colour in turn, named for it."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        name = list(COLOURS)[number % 3]
        Image.fromarray(draw(name, number)).save(folder / f"{number:03}-{name}.png")
    return folder


def truth_of(name):
    return Path(name).stem.rpartition("-")[2]


def read_rows(work):
    with open(work / "labels.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(work):
    return {Path(row["path"]).name: row["label"] for row in read_rows(work)}


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return outcome


def names(tab, selector=".tile"):
    return tab.eval_on_selector_all(selector, "tiles => tiles.map(tile => tile.title)")


def all_saved(tab):
    tab.wait_for_selector("#saved:text-is('All saved')")


class Page:
    def __init__(self, client):
        self.client = client
        client.headers["Foresift-Work"] = self.get("state")["work"]

    def get(self, path):
        return self.client.get(f"/api/{path}").raise_for_status().json()

    def post(self, path, status=200, /, **body):
        response = self.client.post(f"/api/{path}", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def cards(self, name, count=200):
        return self.post("cards", list=name, count=count)

    def label(self, cards, labels=None, how="chosen"):
        """Give the cards these labels, or their true ones. The refusals are returned."""
        changes = [
            {
                "id": card["id"],
                "was": card["labels"],
                "labels": [truth_of(card["name"])] if labels is None else labels,
                "how": "random" if card.get("random") else how,
            }
            for card in cards
        ]
        return self.post("labels", changes=changes)["refused"]

    def teach(self, each=8):
        """Label so many of each colour, and wait until the model has learned them."""
        cards = self.cards("folder")
        self.label(
            [card for colour in COLOURS for card in [one for one in cards if colour in one["name"]][:each]]
        )
        return self.settled()

    def settled(self):
        """The state, once the background work has caught up."""

        def state():
            now = self.get("state")
            assert not now["problem"] and not now["finish"]["error"]
            return not (now["views"]["running"] or now["model"]["training"] or now["finish"]["step"]) and now

        return wait_until(state)

    def effect(self, settings):
        return wait_until(lambda: "waiting" not in (now := self.post("effect", **settings)) and now)

    def results(self, **query):
        defaults = {"status": "", "concept": "", "order": "folder", "count": 200}
        return self.post("results", **defaults | query)


@contextmanager
def opened(photos, work, **start):
    with open_session(photos, work, Start(**{"views": "color"} | start)) as session:
        session.folder.listed.wait()
        yield Page(TestClient(create_app(session), base_url="http://127.0.0.1"))


@contextmanager
def served(photos, work, **start):
    """As `opened`, and with the `url` at which a browser finds the same session."""
    with opened(photos, work, **start) as page, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(page.client.app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        page.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        try:
            yield page
        finally:
            server.should_exit = True
            thread.join()

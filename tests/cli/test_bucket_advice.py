"""What the commands advise for a store in a bucket, which cannot be edited."""

import shlex

import numpy as np
import pytest

import episodestore as es
from tests.cli.running import report, run


@pytest.fixture
def faulty(site, server, path, monkeypatch):
    for name, value in server.options(site.proxy.port).items():
        monkeypatch.setenv("AWS_" + name.upper().replace("ENDPOINT", "ENDPOINT_URL"), value)
    with es.Writer(path) as writer:
        writer.add_episode({"obs": np.sin(np.arange(40))})
        writer.add_episode({"obs": [np.nan, *np.cos(np.arange(39))]})
    site.publish(path)
    return path


def test_doctors_commands_mend_the_local_store_and_publish_again(site, faulty):
    commands = report("doctor", site.url, status=1)["commands"]
    said = run("doctor", site.url, status=1).stdout
    assert "Mend the local store" in said and all(command in said for command in commands)
    for command in commands:
        run(*(faulty if word == "LOCAL_STORE" else word for word in shlex.split(command)[1:]))
    assert site.open().episodes["length"].tolist() == [40, 39]
    assert report("doctor", site.url)["commands"] == [] and "bucket" not in run("doctor", site.url).stdout


def test_verify_offers_no_edit_of_a_bucket(site, faulty):
    site.direct.delete("steps/obs/c.0")
    said = run("verify", site.url, status=1).stdout
    assert "publish again" in said and f"repair {site.url}" not in said
    run("publish", faulty, site.url)
    run("verify", site.url)


def test_a_bucket_has_its_history_and_refuses_edits(site, faulty):
    run("tag", faulty, "raw")
    run("field", "add", faulty, "note", "--value", "text")
    run("delete", faulty, 1)
    run("publish", faulty, site.url)
    for command, *words in (["log"], ["tag"], ["diff", "raw"], ["ls", "--at", "raw"], ["verify", "--at", "raw"]):
        assert report(command, site.url, *words) == report(command, faulty, *words)
    assert report("info", site.url)["history_bytes"] == report("info", faulty)["history_bytes"] > 40 * 8
    assert "episodestore compact LOCAL_STORE --keep-days 0" in run("info", site.url, "--at", "raw").stdout
    for line in (["undo"], ["tag", "new"], ["restore", "raw"], ["compact"]):
        assert "publish" in run(line[0], site.url, *line[1:], "--dry-run", status=1).stderr

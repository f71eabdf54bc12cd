"""The deployment page's example."""

import shutil

from deploy.staging import assert_same_detector
from manual import commands, examples

from apkjury import load_detector


def test_the_example_runs_on_loopback(stage, run, monkeypatch):
    monkeypatch.chdir(stage.root)
    shutil.copy(stage.tables["a"], "ours.csv"), shutil.copy(stage.tables["b"], "apps.csv")
    (block,) = examples("docs/deployment.md", "sh")
    assert block.count("fed.example.org:9443") == 1
    init, invite, serve, join = commands(block.replace("fed.example.org:9443", stage.address))
    assert run(*init).status == run(*invite).status == 0
    coordinator = stage.command(*serve[1:])
    assert run(*join).status == coordinator.status() == 0
    assert_same_detector(load_detector(serve[-1]), load_detector(join[-1]))

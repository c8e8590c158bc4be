import json
import subprocess
import sys

WITHOUT_SOCKETS = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(77))
from wpjax.cli import main
sys.exit(main(["demo", "--json"]))
"""


def test_the_demo_needs_no_network_and_some_of_its_scenes_flicker(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_SOCKETS], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    results = json.loads(done.stdout)
    assert 0.1 < results["paragon"]["flicker_share"] < 0.9
    assert results["accuracy"] > 0.8
    assert results["method_details"]["lqf"]["accuracies"]["frames"] > results["accuracy"] - 0.03
    assert results["methods"].keys() >= {"augment", "dropout", "ensemble", "lqf"}
    assert (tmp_path / "demo-run" / "report.html").is_file()

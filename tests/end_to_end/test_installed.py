import os
import subprocess
import sys

from tests.support import REPOSITORY

COLD_WORKERS = True


def test_an_installed_wheel_runs_the_demo_and_ends_with_a_model_on_any_budget(machine, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *alone, "--wheel-dir", tmp_path, REPOSITORY], check=True)
    site = tmp_path / "site"
    subprocess.run([*pip, "install", *alone, "--target", site, *tmp_path.glob("*.whl")], check=True)
    machine.env["PYTHONPATH"] += f"{os.pathsep}{site}"

    packages = "orchestrator, trainables, cluster, search_spaces, coteach"
    found = machine.run(
        sys.executable, "-c", f"import {packages}; print(*[p.__file__ for p in ({packages})])"
    )
    assert found.stdout.count(str(site)) == 5

    result = machine.run(site / "bin/coteach", "run", "--time-budget", "1s")
    assert result.returncode == 0, result.stderr
    assert "40% of the training labels flipped" in result.stdout
    assert "(preset demo;" in result.stdout and "stage two ran 0 of its 4 trials" in result.stdout
    assert "over its time budget" in result.stdout
    assert "Registered digits-demo, version 1." in result.stdout
    (report,) = machine.home.glob("coteach/runs/*/report.html")
    assert "data:image/png" in report.read_text().partition('id="data"')[2].partition("</script>")[0]

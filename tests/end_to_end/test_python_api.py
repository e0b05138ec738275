"""`coteach.run` inside a program that has its own handlers, output, random state and Ray."""

import json
import signal
import sys

import pytest

from benchmarks.integrity import epochs_of, find_damage, trials_of
from benchmarks.loopback import family, survivors, wait_until

pytestmark = pytest.mark.slow
PROGRAM = """
import json, os, random, signal, sys, threading, time
import numpy
import coteach

train, out, in_a_thread = sys.argv[1:]
if not in_a_thread:
    from cluster.session import ray_session
    session = ray_session()
    session.__enter__()

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
    draws = random.getstate(), numpy.random.get_state()[2]
    return [handlers, draws, sys.excepthook, dict(os.environ), sys.path[:]]

def run():
    settings = {"stage_one": {"trials": 1, "epochs": 1}, "stage_two.trials": 1, "relabel.rounds": 0}
    settings |= {"audit": {"folds": 2, "epochs": 40}, "training.max_steps_per_epoch": 3}
    settings["speed.report_seconds"] = 0  # Or a whole fold would come in one report.
    summaries.append(coteach.run(train=train, out=out, preset="smoke", name="called", settings=settings))

signal.signal(signal.SIGTERM, lambda *_: None)
summaries, before, ticks = [], state(), 0
if in_a_thread:
    (thread := threading.Thread(target=run)).start()
    while thread.is_alive():
        print("tick", file=sys.stderr)
        ticks += 1
        time.sleep(0.2)
else:
    try:
        run()
    except KeyboardInterrupt:
        import ray
        print("interrupted", ray.get(ray.put("with its own Ray")), file=sys.stderr)
print(json.dumps([state() == before, ticks, [str(summary.out) for summary in summaries]]))
"""


def test_a_program_is_left_as_it_was_and_a_damaged_fold_starts_again(machine, folders, tmp_path):
    out = tmp_path / "out"
    command = sys.executable, "-c", PROGRAM, folders, out
    with machine.start(*command, "") as program:
        wait_until(lambda: epochs_of(out, "audit-000") or program.poll() is not None)
        processes = family(program.pid)
        assert sum(process.name() == "raylet" for process in processes) == 1
        program.send_signal(signal.SIGINT)
        stdout, stderr = program.communicate(timeout=120)
    assert "interrupted with its own Ray" in stderr and json.loads(stdout.splitlines()[-1]) == [True, 0, []]
    wait_until(lambda: not survivors(processes), 60)

    fold = next(record for record in trials_of(out) if record.id == "audit-000")
    assert fold.state == "running"
    checkpoint = out / f"trials/audit-000/epoch-{len(fold.epochs):04d}.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])

    result = machine.run(*command, "in a thread")
    is_as_it_was, ticks, outs = json.loads(result.stdout.splitlines()[-1])
    assert (is_as_it_was, result.stderr, outs) == (True, "tick\n" * ticks, [str(out)])
    assert "audit-000 starts again" in result.stdout and "tick" not in (out / "run.log").read_text()
    assert json.loads((out / "summary.json").read_text())["audit_is_out_of_fold"]
    assert list(find_damage(out, machine.tracking_uri)) == []
    assert set(machine.guard_log.read_text().splitlines()) == {"watching"}

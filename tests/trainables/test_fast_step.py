import numpy as np
import pytest
import torch

from coteach.networks.checkpoints import Checkpoint
from coteach.runs.ledger import checkpoint_file
from tests.support import member_spec, trial_spec
from tests.trainables import graph_on_cpu
from tests.trainables.test_loop import CPU, DEVICES, coteaching, relabelling
from trainables.engine import capture, compilation, fast_step, loop
from trainables.engine.compilation import repays
from trainables.engine.loop import TrainingLoop
from trainables.engine.process_group import ProcessGroup
from trainables.specs import Speed, Supervised

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
EAGER, CAPTURED = (Speed(capture=value, compile=False, mixed_precision=False) for value in (False, True))


@pytest.fixture(params=DEVICES, ids=str)
def device(request, monkeypatch):
    if request.param == CPU:
        monkeypatch.setattr(capture, "can_capture", lambda device: True)
        monkeypatch.setattr(capture, "record", graph_on_cpu.record)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return request.param


@pytest.fixture(scope="module")
def pair(prepared, tmp_path_factory):
    return coteaching(prepared, tmp_path_factory.mktemp("parents"))


def trained(prepared, folder, device, speed, between=lambda loop: None, **settings):
    training = TrainingLoop(trial_spec(prepared, folder, speed=speed, **settings), device)
    losses = [(result.train_loss, between(training))[0] for result in training]
    tensors = Checkpoint.load(checkpoint_file(folder, training.epoch)).tensors
    return training.fast_step, (losses, {name: t for name, t in tensors.items() if "random" not in name})


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("stage", ["one", "dropout", "two"])
def test_the_captured_step_trains_as_the_eager_one(
    prepared, pair, tmp_path, monkeypatch, device, stage, resident
):
    """With a changing learning rate and k*, and targets that are replaced twice."""
    monkeypatch.setattr(loop, "fits_on", lambda *_: resident)
    dropout = Supervised(member=member_spec(compression="dropout"))
    method = {"one": {}, "dropout": {"method": dropout}, "two": {"method": pair}}[stage]

    def relabel(training):
        training.batches.set_targets(torch.eye(3)[(prepared.split("train").labels + training.epoch) % 3])

    _, expected = trained(prepared, tmp_path / "eager", device, EAGER, relabel, **method)
    step, outcome = trained(prepared, tmp_path / "captured", device, CAPTURED, relabel, **method)
    assert step.is_captured
    torch.testing.assert_close(outcome, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("method", ["relabelling", "by_class"])
def test_refreshed_targets_and_selection_by_class_are_captured_too(prepared, pair, tmp_path, device, method):
    by_class = pair.model_copy(update={"selection": "by_class"})
    method = by_class if method == "by_class" else relabelling(prepared, tmp_path)
    _, expected = trained(prepared, tmp_path / "eager", device, EAGER, method=method)
    step, outcome = trained(prepared, tmp_path / "captured", device, CAPTURED, method=method)
    assert step.is_captured
    torch.testing.assert_close(outcome, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("network", "reason"),
    [("Reading", "read back|synchroniz"), ("Drawing", "on the host"), ("Replacing", "replaces its buffers")],
)
def test_a_network_that_cannot_be_captured_trains_eagerly_and_says_why(
    prepared, tmp_path, caplog, device, network, reason
):
    method = Supervised(member=member_spec(f"tests.factories:{network}"))
    _, expected = trained(prepared, tmp_path / "eager", device, EAGER, method=method)
    step, outcome = trained(prepared, tmp_path / "trial", device, CAPTURED, method=method)
    assert not step.is_captured
    (message,) = caplog.messages
    assert message.startswith("trial takes the eager step") and any(r in message for r in reason.split("|"))
    torch.testing.assert_close(outcome, expected, atol=1e-4, rtol=1e-3)


def test_a_warm_up_that_breaks_after_the_backward_pass_leaves_no_trace(
    prepared, tmp_path, device, monkeypatch
):
    _, expected = trained(prepared, tmp_path / "eager", device, EAGER)
    training = TrainingLoop(trial_spec(prepared, tmp_path, speed=CAPTURED), device)
    with monkeypatch.context() as patch:
        patch.setattr(training.optimiser, "step", lambda: 1 / 0)
        training.fast_step.prepare()
    assert [result.train_loss for result in training] == pytest.approx(expected[0], rel=1e-3)
    assert not training.fast_step.is_captured


@needs_a_gpu
def test_training_and_later_captures_outlive_a_capture_that_cuda_itself_refuses(prepared, tmp_path):
    gpu = torch.device("cuda")
    training = TrainingLoop(trial_spec(prepared, tmp_path, speed=CAPTURED), gpu)

    def read_back(head, given):
        if torch.cuda.is_current_stream_capturing():
            given[0].sum().item()

    training.step.members[0].head.register_forward_pre_hook(read_back)
    assert list(training)[-1].best_val_accuracy > 0.9 and not training.fast_step.is_captured
    step, (losses, _) = trained(prepared, tmp_path / "next", gpu, CAPTURED)
    assert step.is_captured and losses[-1] < losses[0]


@needs_a_gpu
@pytest.mark.parametrize("stage", ["one", "two"])
def test_a_compiled_backbone_is_captured_in_mixed_precision(prepared, pair, tmp_path, stage):
    method = {"method": pair} if stage == "two" else {}
    spec = trial_spec(prepared, tmp_path, speed=Speed(compile=True), **method)
    training = TrainingLoop(spec, torch.device("cuda"))
    assert list(training)[-1].best_val_accuracy > 0.9
    assert training.fast_step.is_compiled and training.fast_step.is_captured


def test_several_workers_take_the_eager_step_and_say_why(prepared, tmp_path, caplog, device):
    alone = TrainingLoop(trial_spec(prepared, tmp_path, speed=CAPTURED), device)
    parts = alone.train_batch, alone.batches, alone.step.members, alone.optimiser, alone.spec
    step = fast_step.FastStep(*parts, ProcessGroup(device, size=2))
    step.prepare()
    assert not step.is_captured and "DDP" in caplog.text


@pytest.fixture
def compilations(monkeypatch):
    """The graphs that torch.compile traces. Generating kernels for them would take minutes."""
    graphs, real = [], torch.compile

    def backend(graph, examples):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function, **given: real(function, backend=backend, **given))
    return graphs


def test_trials_share_compiled_backbones_whatever_their_settings(prepared, pair, tmp_path, compilations):
    speed = Speed(compile=True, mixed_precision=False)
    methods = [
        Supervised(member=member_spec(compression=kind), mixup_alpha=0.4) for kind in ("none", "nested")
    ]
    methods += [Supervised(member=member_spec(t1=0.5))]
    methods += [pair.model_copy(update={"forget_rate": rate}) for rate in (0.2, 0.5)]
    for number, method in enumerate(methods):
        _, expected = trained(prepared, tmp_path / f"eager{number}", CPU, EAGER, method=method, epochs=1)
        step, outcome = trained(prepared, tmp_path / str(number), CPU, speed, method=method, epochs=1)
        assert step.is_compiled
        torch.testing.assert_close(outcome, expected, atol=1e-4, rtol=1e-3)
    assert len(compilations) == 3  # Stage one's training, and stage two's selection and training.


def test_a_failed_compilation_says_why_and_trains_without(prepared, tmp_path, caplog, monkeypatch):
    def no_compiler(graph, examples):
        raise OSError("no C compiler")

    real = torch.compile
    monkeypatch.setattr(
        compilation.torch, "compile", lambda function, **_: real(function, backend=no_compiler)
    )
    step, (losses, _) = trained(prepared, tmp_path, CPU, Speed(compile=True))
    assert not step.is_compiled and np.isfinite(losses).all()
    assert "is not compiled" in caplog.text and "no C compiler" in caplog.text


def test_only_long_trials_are_compiled():
    assert not repays(seconds_left=30, trials=1000)
    assert repays(seconds_left=120, trials=12) and not repays(seconds_left=120, trials=1)
    assert repays(seconds_left=600, trials=1)

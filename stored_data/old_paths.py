"""Where the modules, functions and classes of earlier releases are now. Their old paths still import."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# A key with a colon is a name that has left the module, which is given by today's path.
OLD_PATHS = {
    "orchestrator.stages.supervised:train_baseline": "orchestrator.stages.baseline:train_baseline",
    "orchestrator.audit": "orchestrator.stages.audit_files",
    "orchestrator.backbone": "orchestrator.ingest.backbone",
    "orchestrator.borrowing": "orchestrator.runs.borrowing",
    "orchestrator.budget": "orchestrator.execution.budget",
    "orchestrator.claim": "orchestrator.runs.lease",
    "orchestrator.ensembling": "label_quality.ensembling",
    "orchestrator.finding": "orchestrator.runs.identity",
    "orchestrator.places": "stored_data.places",
    "orchestrator.preflight": "orchestrator.execution.preflight",
    "orchestrator.run": "orchestrator.execution.run",
    "orchestrator.run_folder": "orchestrator.runs.folder",
    "orchestrator.spreadsheet": "stored_data.spreadsheet",
    "orchestrator.status": "orchestrator.runs.status",
    "orchestrator.stored_run": "orchestrator.runs.stored_run",
    "orchestrator.summary": "orchestrator.runs.summary",
    "orchestrator.sweep.ledger": "orchestrator.runs.ledger",
    "orchestrator.synthetic_noise": "label_quality.synthetic_noise",
    "orchestrator.tasks": "orchestrator.execution.tasks",
    "orchestrator.tracking.packaging": "orchestrator.models.packaging",
    "orchestrator.tracking.served_model": "orchestrator.models.served_model",
    "orchestrator.waiting": "orchestrator.execution.waiting",
    "trainables.augmentation": "trainables.methods.augmentation",
    "trainables.backbones": "trainables.networks.backbones",
    "trainables.backbones.built_in": "trainables.networks.backbones.built_in",
    "trainables.backbones.inspection": "trainables.networks.inspection",
    "trainables.backbones.libraries": "trainables.networks.backbones.libraries",
    "trainables.batches": "trainables.engine.batches",
    "trainables.believing": "trainables.inference.beliefs",
    "trainables.cache": "stored_data.cache",
    "trainables.calibration": "label_quality.calibration",
    "trainables.capture": "trainables.engine.capture",
    "trainables.checkpoints": "trainables.networks.checkpoints",
    "trainables.compilation": "trainables.engine.compilation",
    "trainables.compression": "trainables.networks.compression",
    "trainables.coteaching": "trainables.methods.coteaching",
    "trainables.devices": "trainables.networks.devices",
    "trainables.diagnosis": "trainables.inference.diagnosis",
    "trainables.export": "trainables.inference.export",
    "trainables.fast_step": "trainables.engine.fast_step",
    "trainables.files": "stored_data.files",
    "trainables.jobs": "trainables.inference.jobs",
    "trainables.loop": "trainables.engine.loop",
    "trainables.losses": "trainables.networks.losses",
    "trainables.members": "trainables.networks.members",
    "trainables.metrics": "label_quality.metrics",
    "trainables.noise": "label_quality.noise",
    "trainables.onnx_export": "trainables.inference.onnx_export",
    "trainables.optimiser": "trainables.engine.optimiser",
    "trainables.prediction": "trainables.inference.prediction",
    "trainables.prefetch": "stored_data.prefetch",
    "trainables.relabelling": "trainables.engine.relabel_targets",
    "trainables.sampling": "label_quality.sampling",
    "trainables.shards": "stored_data.shards",
    "trainables.steps": "trainables.methods.steps",
    "trainables.storage": "stored_data.storage",
    "trainables.team": "trainables.engine.team",
    "trainables.trial": "trainables.engine.trial",
    "trainables.trusted_only": "trainables.inference.trusted_only",
    "orchestrator.execution.budget:time_share": "orchestrator.runs.steps:time_share",
    "orchestrator.ingest.readers.manifests:read_text": "orchestrator.ingest.readers.text:read_text",
    "orchestrator.pre_cleaning:Outside": "orchestrator.pre_cleaning:ExternalPredictions",
    "orchestrator.pre_cleaning:OutsideModel": "orchestrator.pre_cleaning.model:ExternalModel",
    "orchestrator.pre_cleaning:OutsideTable": "orchestrator.pre_cleaning.table:ExternalTable",
    "orchestrator.pre_cleaning:open_outside": "orchestrator.pre_cleaning:open_external_predictions",
    "orchestrator.pre_cleaning.model:OutsideModel": "orchestrator.pre_cleaning.model:ExternalModel",
    "orchestrator.pre_cleaning.table:OutsideTable": "orchestrator.pre_cleaning.table:ExternalTable",
    "orchestrator.runs.stored_run:Plan": "orchestrator.config:Config",
    "orchestrator.runs.stored_run:title": "orchestrator.runs.steps:title",
    "orchestrator.runs.summary:show_summary": "orchestrator.runs.summary_display:show_summary",
    "orchestrator.stages.beliefs:ask": "orchestrator.stages.beliefs:predict_beliefs",
    "orchestrator.stages.beliefs:judge": "orchestrator.stages.beliefs:judge_given_labels",
    "orchestrator.stages.beliefs:teach": "orchestrator.stages.beliefs:save_teacher_beliefs",
    "orchestrator.stages.supervised:course": "orchestrator.stages.supervised:stage_one_schedule",
    "stored_data.places:S3Place": "stored_data.storage:S3Path",
    "trainables.engine.capture:side_by_side": "trainables.methods.two_streams:side_by_side",
    "trainables.inference.prediction:validate": "trainables.engine.validation:validate",
    "trainables.networks.backbones:inspection": "trainables.networks.inspection",
    "trainables.ray_adapter:encode_rows": "trainables.inference.jobs:encode_rows",
    "trainables.ray_adapter:export_program": "trainables.inference.jobs:export_program",
    "trainables.ray_adapter:predict_split": "trainables.inference.jobs:predict_split",
    "trainables.specs:Freedom": "label_quality.types:CalibrationKind",
    "trainables.specs:Predictions": "label_quality.types:Predictions",
}
_HAVE_OLD_NAMES = {path.partition(":")[0] for path in OLD_PATHS if ":" in path}


def forward_old_paths() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in OLD_PATHS:
            return ModuleSpec(name, _AliasLoader(name, ""))
        if name in _HAVE_OLD_NAMES and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _OldNamesLoader(name, spec.origin)
            return spec
        return None


class _AliasLoader(SourceFileLoader):
    """The old path gives the very module that is at the new one."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = _with_old_names(import_module(OLD_PATHS[self.name]))


class _OldNamesLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(_with_old_names(module))


def _with_old_names(module: ModuleType) -> ModuleType:
    def old_name(name: str) -> Any:
        if new := OLD_PATHS.get(f"{module.__name__}:{name}"):
            return pkgutil.resolve_name(new)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = old_name
    return module

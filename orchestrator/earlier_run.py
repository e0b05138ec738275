"""The run that `--from` names, and what its networks have learnt of today's images."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from coteach.core.errors import InputError
from coteach.data.image_table import LEARNT, NEW, NO_FOLD, VALIDATED, WITHHELD, ImageTable
from coteach.runs.steps import AUDIT
from coteach.runs.stored_run import StoredRun, open_run
from orchestrator.config.schema import Config


@dataclass(frozen=True)
class EarlierRun:
    stored: StoredRun
    table: ImageTable | None
    """None for a run of a release that stored none."""

    @property
    def identity(self) -> str:
        record = self.stored.folder.record
        return f"{record.id}-{record.generation}"

    def mark(self, today: ImageTable) -> ImageTable:
        """Today's table, with each image's role and fold in this run. Images are known by their files."""
        if self.table is None:
            return today
        table, trained_on = self.table, self.table.rows_of("train", "unlabelled")
        # One more row stands for every new image.
        roles_N, folds_N = np.full(len(table) + 1, NEW, np.int8), np.full(len(table) + 1, NO_FOLD)
        roles_N[table.rows_of("val")] = VALIDATED
        roles_N[trained_on] = np.where(table.is_withheld_N[trained_on], WITHHELD, LEARNT)
        for fold in range(folds := len(self.stored.trials.get(AUDIT, ()))):
            folds_N[trained_on[table.take(trained_on).audit_fold_rows(fold, folds)]] = fold
        rows_N = pc.index_in(today.keys_N, table.keys_N).fill_null(len(table)).to_numpy()
        return replace(today, earlier_roles_N=roles_N[rows_N], audit_folds_N=folds_N[rows_N])


def open_earlier_run(config: Config) -> EarlierRun | None:
    if not (source := config.warm_start.source):
        return None
    folder = (stored := open_run(source)).folder
    if config.out == folder.path:
        raise InputError("--out must differ from --from, whose folder stays as it is.")
    if not folder.summary.exists():
        raise InputError(f"The run in {folder.path} has not finished. Its own command continues it.")
    return EarlierRun(stored, ImageTable.read(folder.image_table) if folder.image_table.exists() else None)

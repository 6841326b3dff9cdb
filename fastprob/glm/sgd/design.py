"""X as the ascent sees it."""

import numpy as np

from ...data.batch import Batch
from ...data.containers import Array
from ...row_products import RowProducts
from ...rows import Rows


class Design(RowProducts):
    """The rows that count, about their mean."""

    def __init__(self, batch: Batch, rows: Array, weights: Array, centred: bool) -> None:
        self._reader, self.features = Rows(batch, predicting=True), batch.schema.features
        super().__init__(self._reader.source, rows)
        if centred:  # about a row first, so that a constant column is exactly zero
            self.frame[0, : self.features], self.frame[0, self.features] = batch.X.take(rows[:1])[0], -1.0
        shares = weights[None] / weights.sum()
        with np.errstate(all="ignore"):
            if centred:
                self.frame[0, : self.features] += self.accumulate(shares)[0, : self.features]
            self.variances = self.accumulate(shares, squared=True)[0]
        if not np.isfinite(self.variances).all():
            self._reader.refuse()

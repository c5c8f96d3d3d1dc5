"""Common pipelines in one call. Each is a chain of ordinary steps."""

from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.files import Files
from feedline.graph.node import suggestion
from feedline_wire import SpecError


def make_csv_dataset(
    files: Files,
    batch_size: int,
    label_name: str | None = None,
    *,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10_000,
    seed: int | None = None,
    num_epochs: int | None = 1,
    drop_remainder: bool = False,
    **csv_arguments: Any,
) -> Dataset:
    """Shuffled `(features, label)` batches from CSV files; without a label, the features alone.

    `features` is a dict of the other columns. `num_epochs=None` repeats without end. The
    remaining arguments are those of `Dataset.from_csv`.
    """
    given = {"files": files, "shuffle_files": shuffle, "seed": seed, **csv_arguments}
    if label_name and (columns := given.get("columns")) and label_name not in columns:
        given["columns"] = [*columns, label_name] if isinstance(columns, list | tuple) else columns
    rows = Dataset._source("from_csv", **given)
    names = list(rows.element_spec)
    if label_name is not None and label_name not in names:
        advice = suggestion(str(label_name), names)
        raise SpecError(f"`label_name`: there is no column {label_name!r}; {advice}")
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, seed=seed)
    if num_epochs != 1:
        rows = rows.repeat() if num_epochs is None else rows.repeat(num_epochs)
    if label_name is not None:
        features = ", ".join(f"{name!r}: row[{name!r}]" for name in names if name != label_name)
        rows = rows.map(f"lambda row: ({{{features}}}, row[{label_name!r}])")
    return rows.batch(batch_size, drop_remainder=drop_remainder)

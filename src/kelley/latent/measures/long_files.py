"""Turn one row for each response into one for each person."""

from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames


def by_person(data: Any, person: Any, item: Any, response: Any) -> tuple[list[Any], pd.DataFrame]:
    """The items' columns, and the people in order of their labels."""
    frame = frames.read_frame(data)
    (people, _), (items, labels) = (frames.groups(frame, name) for name in (person, item))
    answers, given = frames.column(frame, response), frames.column(frame, item)
    problem = (
        f"the same {frames.show(person)} has answered it already. Drop the row if it is a copy. "
        "Otherwise give each occasion's items labels of their own"
    )
    frames.refuse_rows(
        frame, pd.Index(people * len(labels) + items).duplicated(), item, given, problem
    )
    others = frame.drop(columns=[item, response]).groupby(people)
    kept = others.first().loc[:, (others.nunique() <= 1).all().to_numpy()]
    if clashing := [label for label in labels if label in kept]:
        raise ValueError(f"{frames.listing(clashing)} names both an item and a column. Rename one.")
    cells = pd.MultiIndex.from_arrays([people, items])
    wide = pd.Series(np.asarray(answers), cells).unstack().set_axis(labels, axis=1)
    return list(labels), kept.join(wide).reset_index(drop=True)

"""The sizes past which a job is refused, before it can exhaust the memory."""

MOST_DATA_CELLS = 200_000_000
MOST_DRAWN_VALUES = 500_000_000


def refuse_large_data(rows: int, columns: int) -> None:
    if rows * columns > MOST_DATA_CELLS:
        raise ValueError(
            f"{rows:,} rows by {columns:,} columns is over the limit of {MOST_DATA_CELLS:,} cells. "
            "Use fewer columns or levels, fit the groups separately, or take a sample."
        )


def refuse_many_draws(draws: int, values: int, remedy: str) -> None:
    if draws * values > MOST_DRAWN_VALUES:
        raise ValueError(
            f"{draws:,} draws of {values:,} values is over the limit of {MOST_DRAWN_VALUES:,} "
            f"numbers. {remedy}"
        )

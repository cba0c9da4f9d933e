"""Numbers as the page shows them."""


def format_number(value: float | None, decimals: int = 1) -> str:
    """Return `value` with `decimals` places and a typographic minus, or a dash if it is missing."""
    if not isinstance(value, int | float):
        return "\N{EN DASH}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def format_quantity(value: float | None) -> str:
    """Return `value`, whose unit is the user's, with at least four digits and no trailing zeros."""
    if not value or abs(value) >= 1000:
        return format_number(value, 0)
    return f"{value:.4g}".replace("-", "\N{MINUS SIGN}")

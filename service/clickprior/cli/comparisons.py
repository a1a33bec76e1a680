"""Printing a canary or a shadow beside the live version."""

from clickprior.cli import console
from clickprior.schemas import Compared, Comparison, Difference, in_utc

_PATTERNS = {"click_rate": ".3%", "log_loss": ".4f", "calibration": ".3f"}


def show(comparison: Comparison) -> None:
    role = comparison.role
    basis = "over the same period" if role == "canary" else "on the same impressions"
    since = f", since {in_utc(comparison.since)}" if comparison.since else ""
    print(f"The {role} and the live version {basis}{since}:")
    differences = [_difference(getattr(comparison.differences, name), form) for name, form in _PATTERNS.items()]
    console.table(
        ["", "Version", "Impressions", "Clicks", "Click rate", "Log loss", "Calibration"],
        [
            ["live", *_figures(comparison.live)],
            [role, *_figures(comparison.tried)],
            ["difference (95% interval)", "", "", "", *differences],
        ],
    )
    print(comparison.verdict)


def _figures(compared: Compared) -> list[str]:
    ratios = [console.figure(getattr(compared, name), pattern) for name, pattern in _PATTERNS.items()]
    return [compared.version, f"{compared.impressions:,}", f"{compared.clicks:,}", *ratios]


def _difference(difference: Difference | None, pattern: str) -> str:
    if difference is None:
        return console.figure(None)
    ends = f"{difference.low:+{pattern}} to {difference.high:+{pattern}}".replace("%", "")
    return f"{difference.estimate:+{pattern}} ({ends})".replace("%", " points")

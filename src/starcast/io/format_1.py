"""Model files of format 1, brought up to the present format as they are read."""

import re
from typing import Any

import numpy as np

from starcast.data.arrays import Arrays
from starcast.io.tabular.times import MIN_SECONDS

# Patterns in the arrays' names, and what replaces each, in this order.
RENAMED = {
    # Wherever they are nested: biases, time-binned biases and calibrators.
    r"\.strangers$": ".cold_start",
    r"\.periods\.sitting\.": ".periods.burst.",
    r"\.periods\.(\w+)\.offsets$": r".periods.\1.biases",
    r"\.periods\.(\w+)\.usual$": r".periods.\1.averages",
    r"\.periods\.": ".time_biases.",
    r"calibrator\.line$": "calibrator.correction",
    # blend
    r"^model\.member\.": "model.members.",
    r"^model\.stack$": "model.member_weights",
    r"^model\.weights\.direct$": "model.weights.skip",
    r"^model\.ranges$": "model.input_ranges",
    r"^model\.credit$": "model.shrinkage",
    r"^model\.say$": "model.user_gates",
    r"^model\.merits$": "model.ablation",
    r"^model\.record\.own\.(user|item)s$": r"model.record.\1_histograms",
    r"^model\.record\.offsets\.": "model.record.biases.",
    r"^model\.record\.": "model.features.",
    # bayes
    r"\.last\.(users|items|precision)$": r".last_draw.\1",
    r"\.evidence\.(user|item)s$": r".\1_evidence",
    r"\.prior\.of_activity$": ".prior.activity_loadings",
    r"\.prior\.of_items$": ".prior.item_loadings",
    r"\.prior\.rarity$": ".prior.item_weights",
    r"\.prior\.roots$": ".prior.covariance_roots",
    r"\.prior\.least$": ".prior.min_length",
    # the ranker
    r"^ranker\.regression\.steps": "ranker.regression.weights.codes",
    r"^ranker\.regression\.scales": "ranker.regression.weights.scales",
    r"^(ranker\.(neighbours|sequels))\.targets": r"\1.neighbours",
    r"^(ranker\.(neighbours|sequels))\.strengths": r"\1.weights",
    r"^ranker\.factors\.rarity": "ranker.factors.input_scales",
    r"^ranker\.regression": "ranker.scorers.0",
    r"^ranker\.neighbours": "ranker.scorers.1",
    r"^ranker\.factors": "ranker.scorers.2",
    r"^ranker\.sequels": "ranker.scorers.3.transitions",
    r"^ranker\.demand": "ranker.popularity",
    r"^ranker\.weights": "ranker.reranker.weights",
    r"^ranker\.ranges": "ranker.reranker.context_range",
}
# The same within one network's arrays, alone or in a blend. The key is a name that it alone has.
RENAMED_IN_NETWORKS = {
    "input_slope": {  # autorec
        r"spread$": "std",
        r"leeway$": "prior_variance",
        r"offsets\.": "biases.",
        r"input_presence$": "inputs.observed",
        r"input_(baseline|slope)": r"inputs.\1",
        r"encoder\.weights\.0$": "encoder",
        r"encoder\.weights\.(\d+)": r"layers.\1.weights",
        r"encoder\.biases\.(\d+)": r"layers.\1.bias",
    },
    "row_terms": {  # cf-nade, cf-nsvade and rbm
        r"codes$": "hidden",
        r"leeway$": "prior_variance",
        r"(row|column)_terms$": r"\1_biases",
        r"weights\.inputs$": "weights.input_coding",
        r"weights\.basis$": "weights.output_coding",
        r"weights\.neutral$": "weights.output_biases",
        r"weights\.rise$": "weights.output_slopes",
        r"weights\.factor$": "weights.output_factor",
        r"weights\.shortcut$": "weights.skip",
        r"weights\.offsets$": "weights.column_means",
        r"weights\.level_terms$": "weights.level_biases",
        r"weights\.positions$": "weights.z_scores",
        r"weights\.bias$": "weights.hidden_bias",
        r"weights\.bias\.(\d+)": r"weights.layers.\1.bias",
        r"weights\.layer\.(\d+)": r"weights.layers.\1.weights",
        r"weights\.(row_attributes|events|row_linear|column_linear)$": r"weights.features.\1",
    },
}
# Arrays of two numbers that are now stored apart.
SPLIT = {
    "shrinkages": ("user_shrinkage", "item_shrinkage"),
    "units": ("origin", "std"),
    "scale": ("scale.low", "scale.high"),
}
# What format 1 had as constants.
SPANS = {"burst": (True, 600), "day": (True, 86_400), "season": (False, 7_862_400)}
TIME_WINDOWS = (0, 20, 120, 1800, 86_400, 2_592_000)


def upgrade_settings(header: dict[str, Any]) -> None:
    header |= {"ranker": "hybrid", "ranker_settings": {"members": "ease,item-knn,svd,transitions"}}
    if header["model"] == "blend" and header["origin"]["settings"]["members"]:
        # Its effort was ignored beside given members, and would now go to them.
        header["settings"]["effort"] = header["origin"]["settings"]["effort"] = "normal"
    for settings in (header["settings"], header["origin"]["settings"]):
        if header["model"] == "cf-nsvade":
            settings["top"] = "scalar"
        elif settings.get("members"):
            settings["members"] = list(map(_upgraded_member, settings["members"]))


def _upgraded_member(member: str) -> str:
    """CF-NSVADE had the scalar top layer alone. Of two values for a setting, the later holds."""
    return re.sub(r"^cf-nsvade\b", "cf-nsvade top=scalar C=1.8 smoothing=1.3", member, flags=re.I)


def upgraded(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    upgrade_settings(header)
    header["clocks"] = {}
    if "ratings.times" in arrays:
        is_calendar = np.median(arrays["ratings.times"]) >= MIN_SECONDS
        header["clocks"]["ratings"] = "calendar" if is_calendar else "relative"
    header["encoders"] = header["vocabularies"]
    header["integer_ids"] = {name: known or None for name, known in header["integer_ids"].items()}

    # Without timestamps, the transitions were stored empty.
    arrays = {name: a for name, a in arrays.items() if a.size or "ranker.sequels" not in name}
    for mark, patterns in RENAMED_IN_NETWORKS.items():
        for prefix in [name.removesuffix(mark) for name in arrays if name.endswith(mark)]:
            anchored = {f"^{re.escape(prefix)}{old}": prefix + new for old, new in patterns.items()}
            arrays = _renamed(arrays, anchored)
    arrays = _renamed(arrays, RENAMED)
    return header, arrays | {name: np.asarray(x) for name, x in _added(arrays).items()}


def _renamed(arrays: Arrays, patterns: dict[str, str]) -> Arrays:
    for pattern, replacement in patterns.items():
        arrays = {re.sub(pattern, replacement, name): array for name, array in arrays.items()}
    return arrays


def _added(arrays: Arrays) -> dict[str, Any]:
    """What format 1 packed together, or did not store."""
    added: dict[str, Any] = {"times.future": np.zeros(0)}
    is_timed = bool(arrays["ranker.popularity.ends"].size)
    added |= {"ranker.members": np.arange(4), "ranker.lists_repeats": False}
    added |= {"ranker.is_ordered": is_timed, "ranker.scorers.3.is_timed": is_timed}
    added["ranker.popularity.trend_life"] = 1e30  # its trends do not fade
    for name, array in arrays.items():
        parent, _, field = name.rpartition(".")
        if field in SPLIT:
            added |= {f"{parent}.{part}": x for part, x in zip(SPLIT[field], array, strict=True)}
        elif ".time_biases." in name:
            span = SPANS[parent.rpartition(".")[2]]
            added[f"{parent}.span.of_users"], added[f"{parent}.span.seconds"] = span
        elif parent == "levels":
            added[f"calibrator.{name}"] = added[f"fallback_calibrator.{name}"] = array
        elif name == "model.member_weights":
            added |= {"model.timed_member": 0, "model.features.windows": TIME_WINDOWS}
    return added

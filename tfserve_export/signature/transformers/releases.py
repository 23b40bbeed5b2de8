"""Give what an earlier scikit-learn saved the attributes that the installed one reads, with the same meaning."""

from typing import Any

import numpy as np

from tfserve_export.signature.transformers.base import Unreproducible

Release = tuple[int, ...]  # major and minor
_WARN_JOINS_THE_RARE = 1, 8  # before that, handle_unknown="warn" gave zeros even beside rare categories
_FITTED_BY_COLUMN = "categories_", "statistics_", "scale_", "mean_", "center_"


def bring_up_to_date(fitted: Any, release: Release) -> None:
    if not hasattr(fitted, "get_params"):
        return
    name, state = type(fitted).__name__, vars(fitted)
    if name == "OneHotEncoder" and "sparse_output" not in state:
        state["sparse_output"] = state["sparse"]
    blank = type(fitted)([]) if name in ("Pipeline", "ColumnTransformer") else type(fitted)()
    for setting, default in vars(blank).items():
        state.setdefault(setting, default)
    if name == "Pipeline":
        for _, step in fitted.steps:
            bring_up_to_date(step, release)
    elif name == "ColumnTransformer" and "transformers_" in state:
        _column_transformer(fitted, release)
    elif name == "SimpleImputer" and "statistics_" in state:
        state.setdefault("_fit_dtype", fitted.statistics_.dtype)
        state.setdefault("_fill_dtype", fitted.statistics_.dtype)
        bring_up_to_date(fitted.indicator_, release)
    elif name == "MissingIndicator":
        state.setdefault("n_features_in_", fitted._n_features)
    elif "categories_" in state:
        state.setdefault("_infrequent_enabled", False)
        state.setdefault("_missing_indices", {})
        if name == "OneHotEncoder":
            state.setdefault("_drop_idx_after_grouping", fitted.drop_idx_)
            state.setdefault("_n_features_outs", fitted._compute_n_features_outs())
            if fitted.handle_unknown == "warn" and release < _WARN_JOINS_THE_RARE:
                fitted.handle_unknown = "ignore"


def column_count(fitted: Any) -> int | None:
    """How many columns it was fitted on, if it says."""
    for step in _first_steps(fitted):
        state = getattr(step, "__dict__", {})
        if state.get("n_features_in_"):
            return int(state["n_features_in_"])
        for attribute in _FITTED_BY_COLUMN:
            if state.get(attribute) is not None:
                return len(state[attribute])
    return None


def column_names(fitted: Any) -> list[str]:
    """Empty if it was fitted on an array. Before release 1.0, only a ColumnTransformer kept names."""
    for step in _first_steps(fitted):
        names = getattr(step, "__dict__", {}).get("feature_names_in_")
        if names is not None:
            return [str(name) for name in names]
    return []


def _first_steps(fitted: Any) -> list[Any]:
    """Those that see the columns as they came: a function keeps them, and may not have counted them."""
    if type(fitted).__name__ != "Pipeline":
        return [fitted]
    steps = []
    for _, step in fitted.steps:
        steps += _first_steps(step)
        if not (steps[-1] in (None, "passthrough") or type(steps[-1]).__name__ == "FunctionTransformer"):
            break
    return steps


def _column_transformer(fitted: Any, release: Release) -> None:
    """However its columns were chosen, they become plain lists."""
    from sklearn.preprocessing import FunctionTransformer

    state = vars(fitted)
    state["n_jobs"] = None
    if state.get("_feature_names_in") is not None:
        state["feature_names_in_"] = np.array(state["_feature_names_in"], object)
    names = column_names(fitted)
    if "_transformer_to_input_indices" not in state:
        state["_transformer_to_input_indices"] = {
            name: _places(chosen, names, fitted.n_features_in_) for name, _, chosen in fitted.transformers_
        }
    parts = []
    for name, part, _ in fitted.transformers_:
        bring_up_to_date(part, release)
        if part == "passthrough":
            part = state.get("_name_to_fitted_passthrough", {}).get(name, FunctionTransformer(accept_sparse=True))
            bring_up_to_date(part, release)
        places = [int(place) for place in state["_transformer_to_input_indices"][name]]
        parts.append((name, part, [names[place] for place in places] if names else places))
    fitted.transformers_ = parts


def _places(chosen: Any, names: list[str], count: int) -> list[int]:
    """The columns that release 0.24 chose by names, numbers, a slice or a mask."""
    place_of: dict[Any, int] = {name: place for place, name in enumerate(names)}
    if isinstance(chosen, slice) and (isinstance(chosen.start, str) or isinstance(chosen.stop, str)):
        return list(range(place_of.get(chosen.start, 0), place_of.get(chosen.stop, count - 1) + 1))
    if isinstance(chosen, slice):
        return list(range(count)[chosen])
    if not isinstance(chosen, list | tuple | range | np.ndarray):
        raise Unreproducible("its ColumnTransformer chooses columns by neither a list, a slice nor a mask")
    if all(isinstance(each, str) for each in chosen):
        return [place_of[name] for name in chosen]
    return list(np.arange(count)[np.asarray(chosen)].tolist())

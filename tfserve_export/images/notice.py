"""Notice photos on their side that a model does not turn upright."""

from tfserve_export.core.description import Description
from tfserve_export.core.findings import Finding, warning
from tfserve_export.core.tensors import Batch
from tfserve_export.images.plain import orientation


def stays_on_its_side(row: Batch, description: Description) -> bool:
    files = (each for values in row.values() if values.dtype == object for each in values.flat)
    return not description.request.is_turned_upright and any(orientation(each) > 1 for each in files)


def orientation_warning(which: str) -> Finding:
    message = f"The model does not apply the EXIF rotation of {which}."
    return warning("samples.not-rotated", message, "Export it with input=jpeg, and without input.orient=false.")

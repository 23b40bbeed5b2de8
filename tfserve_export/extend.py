"""What an input or a head of your own is built on. docs/guides/extending.md has an example of each."""

from tfserve_export.core.description import OutputDescription
from tfserve_export.core.tensors import Spec
from tfserve_export.signature.heads.own import OwnHead as Head
from tfserve_export.signature.inputs.own import OwnInput as Input

__all__ = ["Head", "Input", "OutputDescription", "Spec"]

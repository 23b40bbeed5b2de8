"""Every pass, in the order in which they run."""

from functools import partial

from tfserve_export.config.schema import OptimizeSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch
from tfserve_export.passes.batch.arrange import put_rows_first
from tfserve_export.passes.batch.edit import edit_shapes
from tfserve_export.passes.batch.loop import loop_over_rows
from tfserve_export.passes.batch.split import loop_over_the_front
from tfserve_export.passes.exact.affine import fold_affine, fold_affine_forward
from tfserve_export.passes.exact.attention import rearrange_attention
from tfserve_export.passes.exact.fusion import absorb_padding, fuse_residuals, restate_gelu, unfuse_dense_layers
from tfserve_export.passes.exact.lrn import expand_lrn
from tfserve_export.passes.exact.narrow import pair_pixels
from tfserve_export.passes.exact.pooling import pool_after_projection
from tfserve_export.passes.exact.products import flatten_products
from tfserve_export.passes.exact.recurrent import rewrite_recurrent_loops
from tfserve_export.passes.exact.simplify import fold_constants, remove_idle_ops, remove_neutral_ops
from tfserve_export.passes.exact.spectral import convolve_spectrally
from tfserve_export.passes.exact.strides import subsample_early
from tfserve_export.passes.exact.winograd import convolve_in_tiles
from tfserve_export.passes.lossy import bfloat16, decoding, weights
from tfserve_export.passes.manager import Pass
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.channels import put_channels_last
from tfserve_export.passes.repair.decoders import guard_decoders
from tfserve_export.passes.repair.dropout import without_disabled_dropout
from tfserve_export.passes.repair.misfusion import avoid_wrong_fusions
from tfserve_export.passes.repair.portable import clear_local_attrs, state_dct_method
from tfserve_export.passes.repair.precision import compute_in_float32
from tfserve_export.passes.repair.retired import replace_retired
from tfserve_export.passes.repair.updates import without_updates


def first_repairs() -> list[Pass]:
    """After these a network runs, so that it can be studied."""
    return [
        Pass("resolve branches", "repair", with_branches_resolved),
        Pass("remove dropout", "repair", without_disabled_dropout),
        Pass("drop updates", "repair", without_updates),
        Pass("state the DCT", "repair", state_dct_method),
        Pass("clear local attributes", "repair", clear_local_attrs),
        Pass("put channels last", "repair", put_channels_last),
        Pass("replace retired ops", "repair", replace_retired),
    ]


def passes_for(
    optimize: OptimizeSection, example: Batch, *, max_pixels: int, must_loop: bool, webp: bool = True
) -> list[Pass]:
    """`example` is a row of the network's inputs."""
    forward_fold = Pass("fold scales forward", "exact", fold_affine_forward, needs_float32=True)
    passes = [
        *first_repairs(),
        Pass("put rows first", "repair", put_rows_first),
        *([Pass("compute in float32", "repair", compute_in_float32)] if optimize.compute != "own" else []),
        Pass("remove idle ops", "exact", remove_idle_ops),
        Pass("fold constants", "exact", fold_constants),
        Pass("remove neutral ops", "exact", remove_neutral_ops),
        Pass("fold scales and shifts", "exact", fold_affine),
        Pass("absorb padding", "exact", absorb_padding),
        forward_fold,
        Pass("pool after projection", "exact", pool_after_projection),
        Pass("write out LRN", "exact", expand_lrn),
        Pass("pair pixels", "exact", pair_pixels),
        Pass("avoid wrong fusions", "repair", avoid_wrong_fusions),
        Pass("edit shapes", "repair", partial(edit_shapes, example=example), has_fallback=True),
        Pass("loop over the front", "repair", loop_over_the_front, has_fallback=True),
        Pass("rewrite recurrent loops", "exact", rewrite_recurrent_loops),  # after the passes that follow rows
        Pass("loop over rows", "repair", loop_over_rows),
        Pass("unfuse dense layers", "exact", unfuse_dense_layers, needs_float32=True),
        # These come last, since they move the batch axis or merge it with another.
        Pass("rearrange attention", "exact", rearrange_attention),
        Pass("flatten products", "exact", flatten_products),
        Pass("restate GELU", "exact", restate_gelu),
        Pass("subsample early", "exact", subsample_early),
        Pass("fuse residuals", "exact", fuse_residuals),
        Pass("convolve spectrally", "exact", convolve_spectrally, needs_float32=True),
        Pass("convolve in tiles", "exact", convolve_in_tiles, needs_float32=True),
        Pass("guard decoders", "repair", partial(guard_decoders, max_pixels=max_pixels, webp=webp)),
    ]
    if optimize.fast_decode:
        passes.append(Pass("decode at a reduced scale", "lossy", decoding.decode_reduced, statement=decoding.statement))
    if optimize.weights != "float32":
        store = partial(weights.store, dtype=optimize.weights)
        statement = partial(weights.statement, dtype=optimize.weights)
        passes.append(Pass(f"store weights as {optimize.weights}", "lossy", store, statement=statement))
    if optimize.compute == "bfloat16":
        passes.append(Pass("compute in bfloat16", "lossy", bfloat16.compute_in_bfloat16, statement=bfloat16.statement))
    exact = [each.name for each in passes if each.kind == "exact"]
    if unknown := [name for name in optimize.skip if name not in exact]:
        raise InputError(f"optimize.skip: {listing(unknown)} is no exact pass. Those are: {', '.join(exact)}.")
    unwanted = [each for each in passes if each.kind == "exact" and not optimize.rewrite]
    unwanted += [each for each in passes if each.has_fallback and must_loop]
    unwanted += [each for each in passes if each.needs_float32 and optimize.compute == "bfloat16"]
    unwanted += [forward_fold] if optimize.weights != "float32" else []  # it widens the range within a kernel's column
    unwanted += [each for each in passes if each.name in optimize.skip]
    return [each for each in passes if each not in unwanted]

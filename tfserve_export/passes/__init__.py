"""Every pass, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tfserve_export.config.schema import OptimizeSection
from tfserve_export.config.server_ops import module_support
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch
from tfserve_export.passes.batch.arrange import put_rows_first
from tfserve_export.passes.batch.edit import edit_shapes
from tfserve_export.passes.batch.loop import loop_over_rows
from tfserve_export.passes.batch.split import loop_over_the_front
from tfserve_export.passes.exact.affine import FoldAffine, FoldAffineForward
from tfserve_export.passes.exact.attention import RearrangeAttention
from tfserve_export.passes.exact.fusion import AbsorbPadding, FuseResiduals, RestateGelu, UnfuseDenseLayers
from tfserve_export.passes.exact.lrn import ExpandLrn
from tfserve_export.passes.exact.masks import MaskByArithmetic
from tfserve_export.passes.exact.narrow import PairPixels
from tfserve_export.passes.exact.pooling import PoolAfterProjection
from tfserve_export.passes.exact.products import flatten_products
from tfserve_export.passes.exact.recurrent import RewriteRecurrentLoops, RewriteRecurrentLoopsForLiteRt
from tfserve_export.passes.exact.simplify import fold_constants, remove_idle_ops, remove_neutral_ops
from tfserve_export.passes.exact.singly import run_rows_singly
from tfserve_export.passes.exact.spectral import ConvolveSpectrally
from tfserve_export.passes.exact.strides import SubsampleEarly
from tfserve_export.passes.exact.winograd import ConvolveInTiles
from tfserve_export.passes.lossy import bfloat16, decoding, weights
from tfserve_export.passes.manager import Pass
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.channels import PutChannelsLast
from tfserve_export.passes.repair.decoders import guard_decoders
from tfserve_export.passes.repair.dropout import without_disabled_dropout
from tfserve_export.passes.repair.edge_values import KeepEdgeValues, keep_edge_values_in_bodies
from tfserve_export.passes.repair.long_sums import SumInTwoSteps
from tfserve_export.passes.repair.misfusion import avoid_wrong_fusions
from tfserve_export.passes.repair.modules import restate_modules
from tfserve_export.passes.repair.portable import clear_local_attrs, state_dct_method
from tfserve_export.passes.repair.precision import compute_in_float32
from tfserve_export.passes.repair.retired import replace_retired
from tfserve_export.passes.repair.reversal import ReverseByGathering
from tfserve_export.passes.repair.updates import without_updates

# These write the forms that TensorFlow's kernels like, or branch on the batch size.
_FOR_TENSORFLOW_ALONE = {
    "avoid wrong fusions",
    RewriteRecurrentLoops.name,
    *(rule.name for rule in (UnfuseDenseLayers, RestateGelu, FuseResiduals, ConvolveSpectrally, ConvolveInTiles)),
}
_FOR_LITERT_ALONE = Pass.of(SumInTwoSteps), Pass.of(MaskByArithmetic), Pass("run rows singly", "exact", run_rows_singly)
_LOOP_OVER_THE_FRONT = Pass("loop over the front", "repair", loop_over_the_front, has_fallback=True)
_LOOP_OVER_ROWS = Pass("loop over rows", "repair", loop_over_rows)


def first_repairs() -> list[Pass]:
    """The repairs after which a network runs, so that it can be studied."""
    return [
        Pass("resolve branches", "repair", with_branches_resolved),
        Pass("remove dropout", "repair", without_disabled_dropout),
        Pass("drop updates", "repair", without_updates),
        Pass("state the DCT", "repair", state_dct_method),
        Pass("clear local attributes", "repair", clear_local_attrs),
        Pass.of(PutChannelsLast),
        Pass("replace retired ops", "repair", replace_retired),
    ]


def passes_for(
    optimize: OptimizeSection,
    example: Batch,
    *,
    max_pixels: int,
    must_loop: bool,
    webp: bool = True,
    server: str | None = None,
) -> list[Pass]:
    """The passes that the recipe asks for, in order.

    `example` is a row of the network's inputs, and `server` is `target.version`.
    """
    passes = [
        *first_repairs(),
        Pass("restate modules", "repair", partial(restate_modules, server=module_support(server))),
        Pass("put rows first", "repair", put_rows_first),
    ]
    if optimize.compute != "own":
        passes.append(Pass("compute in float32", "repair", compute_in_float32))
    passes += [
        Pass("remove idle ops", "exact", remove_idle_ops),
        Pass("fold constants", "exact", fold_constants),
        Pass("remove neutral ops", "exact", remove_neutral_ops),
        Pass.of(FoldAffine),
        Pass.of(AbsorbPadding),
        Pass.of(FoldAffineForward, needs_float32=True, widens_weights=True),
        Pass.of(PoolAfterProjection),
        Pass.of(ExpandLrn),
        Pass.of(PairPixels),
        Pass("avoid wrong fusions", "repair", avoid_wrong_fusions),
        Pass("edit shapes", "repair", partial(edit_shapes, example=example), has_fallback=True),
        _LOOP_OVER_THE_FRONT,
        Pass.of(RewriteRecurrentLoops),  # after the passes that follow rows
        _LOOP_OVER_ROWS,
        Pass.of(UnfuseDenseLayers, needs_float32=True),
        # These come last, since they move the batch axis or merge it with another.
        Pass.of(RearrangeAttention),
        Pass("flatten products", "exact", flatten_products),
        Pass.of(RestateGelu),
        Pass.of(SubsampleEarly),
        Pass.of(FuseResiduals),
        Pass.of(ConvolveSpectrally, needs_float32=True),
        Pass.of(ConvolveInTiles, needs_float32=True),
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
    exact = [each.name for each in (*passes, *_FOR_LITERT_ALONE) if each.kind == "exact"]
    unknown = [name for name in optimize.skip if name not in exact]
    if unknown:
        raise InputError(f"optimize.skip: {listing(unknown)} is no exact pass. Those are: {', '.join(exact)}.")
    return [each for each in passes if _is_wanted(each, optimize, must_loop=must_loop)]


def for_litert(passes: Sequence[Pass], optimize: OptimizeSection) -> list[Pass]:
    """Those that suit LiteRT. Its converter stores weights in fewer bits by itself."""
    instead = {
        _LOOP_OVER_THE_FRONT.name: [replace(_LOOP_OVER_THE_FRONT, apply=partial(loop_over_the_front, for_litert=True))],
        _LOOP_OVER_ROWS.name: [
            Pass.of(RewriteRecurrentLoopsForLiteRt),  # even with optimize=none, as Keras's own loop does not convert
            Pass.of(ReverseByGathering),
            Pass.of(KeepEdgeValues),
            Pass(KeepEdgeValues.name, "repair", keep_edge_values_in_bodies),
            replace(_LOOP_OVER_ROWS, apply=partial(loop_over_rows, for_litert=True)),
        ],
    }
    suitable = [each for each in passes if each.kind != "lossy" and each.name not in _FOR_TENSORFLOW_ALONE]
    last = [each for each in _FOR_LITERT_ALONE if _is_wanted(each, optimize, must_loop=False)]
    return [own for each in suitable for own in instead.get(each.name, [each])] + last


def _is_wanted(each: Pass, optimize: OptimizeSection, *, must_loop: bool) -> bool:
    if each.kind == "exact" and (not optimize.rewrite or each.name in optimize.skip):
        return False
    if each.needs_float32 and optimize.compute == "bfloat16":
        return False
    if each.widens_weights and optimize.weights != "float32":
        return False
    return not (each.has_fallback and must_loop)

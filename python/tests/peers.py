"""How to call the library that each preset copies, and where `docs/presets.md` says that the two differ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gguf
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.constants import DTYPE_FP6_E2M3, DTYPE_FP6_E3M2
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
from torchao.quantization import Float8Tensor, Int8Tensor, IntxUnpackedToInt8Tensor, MappingType
from torchao.quantization.granularity import PerBlock, PerRow
from torchao.quantization.quant_primitives import _choose_qparams_affine_tinygemm, _quantize_affine_tinygemm

E4M3, E5M2, E2M1 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2
NO_F16 = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Peer:
    quantize: Callable  # from a matrix to its parts and fields, by narrowcast's names
    multiple: tuple = (1, 1)  # it refuses other sides
    dtypes: tuple = (*NO_F16, torch.float16)
    unpacked: bool = False  # it gives one code in each byte
    exponents: tuple = (-125, 120)  # beyond these magnitudes, its scales overflow or wrap around
    log2_of: Callable | None = None  # from a matrix to the numbers, by row, whose f32 log2 it takes


def amax(x, width):
    return x.float().abs().unflatten(1, (-1, width)).amax(2)


def torchao_mx(element, mode):
    def quantize(x):
        scales, codes = to_mx(x, element, 32, ScaleCalculationMode[mode])
        return {"codes": codes, "scales": scales}

    largest = 6 if element == E2M1 else 448
    log2_of = (lambda x: amax(x, 32) / largest) if mode == "RCEIL" else None
    return Peer(quantize, (1, 32), NO_F16, unpacked=isinstance(element, str), log2_of=log2_of)


def torchao_nvfp4(x):
    global_scale = per_tensor_amax_to_scale(x.abs().amax())
    scales, codes = nvfp4_quantize(x, per_tensor_scale=global_scale)
    return {"codes": codes, "scales": scales, "global_scale": global_scale}


def torchao_nvfp4_one_level(x):
    scales, codes = nvfp4_quantize(x)
    return {"codes": codes, "scales": scales}


def torchao_training(x, **options):
    result = hp_tensor_to_float8_dynamic(x, E4M3, LinearMMConfig(), **options)
    return {"codes": result._data, "scales": result._scale}


torchao_rowwise = partial(torchao_training, scaling_granularity=ScalingGranularity.AXISWISE, axiswise_dim=-1)


def torchao_inference(granularity, x):
    result = Float8Tensor.from_hp(x, granularity=granularity)
    # Under a scale of zero, torchao turns a zero into NaN. The presets keep the zero.
    codes = result.qdata.float()
    return {"codes": torch.where(codes.isnan() & (x == 0), x, codes).to(E4M3), "scales": result.scale}


def torchao_int8(x):
    result = Int8Tensor.from_hp(x, PerRow())
    return {"codes": result.qdata, "scales": result.scale}


def torchao_int4(x):
    result = IntxUnpackedToInt8Tensor.from_hp(x, (1, 32), torch.int4, mapping_type=MappingType.ASYMMETRIC)
    return {"codes": result.qdata & 15, "scales": result.scale, "zero_points": result.zero_point & 15}


def torchao_tinygemm(x):
    """The steps of `Int4TilePackedTo4dTensor.from_hp`, before the packing that needs a GPU."""
    group, target = (1, 128), (torch.int32, 0, 15)
    scales, zeros = _choose_qparams_affine_tinygemm(x, MappingType.ASYMMETRIC, group, *target)
    codes = _quantize_affine_tinygemm(x, group, scales, zeros, *target)
    return {"codes": codes.to(torch.uint8), "scales": scales, "zeros": zeros}


def compressed(scheme_name, container, x):
    """Observes each tile's range, as a data-free run does, and hands the layer to the container's compressor."""
    scheme = preset_name_to_scheme(scheme_name, ["Linear"])
    weights = scheme.weights
    tile = weights.block_structure or (1, weights.group_size or x.shape[1])
    high, negated_low = (torch.max_pool2d(side[None], tile, ceil_mode=True)[0] for side in (x, -x))
    layer = {"weight": x}
    if weights.strategy == "tensor_group":
        layer["weight_global_scale"] = generate_gparam(x.amin(), x.amax())
    layer["weight_scale"], layer["weight_zero_point"] = calculate_qparams(
        -negated_low, high, weights, layer.get("weight_global_scale")
    )
    stored = BaseCompressor.get_value_from_registry(container).compress(layer, scheme)
    codes = stored["weight_packed" if "weight_packed" in stored else "weight"]
    if weights.type == "int":
        codes = codes.view(torch.uint8) ^ 0x88  # it packs code + 8
    return {
        "codes": codes,
        "scales": stored["weight_scale"],
        "global_scale": stored.get("weight_global_scale"),
    }


def ggml(kind, scale_bytes, x):
    """Takes apart blocks of a scale and 32 codes. 4-bit codes fill the low nibbles and then the high ones."""
    kind = gguf.GGMLQuantizationType[kind]
    blocks = torch.from_numpy(gguf.quantize(x.float().numpy(), kind)).reshape(
        -1, gguf.GGML_QUANT_SIZES[kind][1]
    )
    scales, codes = blocks[:, :scale_bytes], blocks[:, scale_bytes:]
    if codes.shape[1] == 16:
        codes = torch.hstack([codes % 16, codes // 16])
    return {"codes": codes ^ 8 if kind.name == "Q4_0" else codes, "scales": scales}


PEERS = {
    "torchao/mxfp8-e4m3-floor": torchao_mx(E4M3, "FLOOR"),
    "torchao/mxfp8-e4m3-ceil": torchao_mx(E4M3, "CEIL"),
    "torchao/mxfp8-e4m3-even": torchao_mx(E4M3, "EVEN"),
    "torchao/mxfp8-e4m3-rceil": torchao_mx(E4M3, "RCEIL"),
    "torchao/mxfp8-e5m2-floor": torchao_mx(E5M2, "FLOOR"),
    "torchao/mxfp6-e2m3-floor": torchao_mx(DTYPE_FP6_E2M3, "FLOOR"),
    "torchao/mxfp6-e3m2-floor": torchao_mx(DTYPE_FP6_E3M2, "FLOOR"),
    "torchao/mxfp4-floor": torchao_mx(E2M1, "FLOOR"),
    "torchao/mxfp4-rceil": torchao_mx(E2M1, "RCEIL"),
    "torchao/nvfp4": Peer(torchao_nvfp4, (1, 16), NO_F16, exponents=(-80, 120)),
    "torchao/nvfp4-one-level": Peer(torchao_nvfp4_one_level, (1, 16), NO_F16),
    "torchao/float8-tensorwise": Peer(torchao_training),
    "torchao/float8-rowwise": Peer(torchao_rowwise),
    "torchao/float8-rowwise-pow2": Peer(
        partial(torchao_rowwise, round_scales_to_power_of_2=True),
        log2_of=lambda x: (448 / amax(x, x.shape[1]).double()).float(),
    ),
    "torchao/float8-per-row": Peer(partial(torchao_inference, PerRow())),
    "torchao/float8-1x128": Peer(partial(torchao_inference, PerBlock([1, 128])), (1, 128)),
    "torchao/float8-128x128": Peer(partial(torchao_inference, PerBlock([128, 128])), (128, 128)),
    "torchao/int8-per-row": Peer(torchao_int8),
    "torchao/int4-asymmetric": Peer(torchao_int4, (1, 32), unpacked=True),
    "torchao/int4-tinygemm": Peer(torchao_tinygemm, (1, 128), unpacked=True),
    "compressed-tensors/fp8-channel": Peer(partial(compressed, "FP8_DYNAMIC", "float-quantized")),
    "compressed-tensors/fp8-block": Peer(partial(compressed, "FP8_BLOCK", "float-quantized")),
    "compressed-tensors/mxfp8": Peer(partial(compressed, "MXFP8", "mxfp8-quantized"), (1, 32)),
    "compressed-tensors/mxfp4": Peer(partial(compressed, "MXFP4", "mxfp4-pack-quantized"), (1, 32)),
    "compressed-tensors/nvfp4": Peer(partial(compressed, "NVFP4", "nvfp4-pack-quantized"), (1, 16)),
    "compressed-tensors/w4a16": Peer(partial(compressed, "W4A16", "pack-quantized"), (1, 128)),
    "gguf/q8-0": Peer(partial(ggml, "Q8_0", 2), (1, 32), exponents=(-60, 22)),
    "gguf/q4-0": Peer(partial(ggml, "Q4_0", 2), (1, 32), unpacked=True, exponents=(-60, 18)),
    "gguf/mxfp4": Peer(
        partial(ggml, "MXFP4", 1), (1, 32), unpacked=True, exponents=(-60, 120), log2_of=lambda x: amax(x, 32)
    ),
}

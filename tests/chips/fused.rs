//! The fused kernels that training and serving use.

use narrowcast::{
    Chip, Dtype, GpuBinary, Kernel, Operation, Outputs, Packing, Recipe, ScaleLayout,
};

const MXFP8: &str = "tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / 448)";
const MXFP4: &str = "tile: [1, 32], format: e2m1, scale: e8m0 = pow2_floor(amax) / 4";
const BLOCKWISE: &str = "tile: [1, 128], format: e4m3, scale: f32 = amax / 448";
const BY_ROW: &str = "tile: [1, *], format: e4m3, scale: f32 = amax / 448";
const SILU: &str = "input up per element, x: silu(input) * up";
const RMS_NORM: &str = "input skip per element, input weight per column, output hidden per element = input + skip, \
                        x: rms_norm(hidden, 1e-6) * weight";
const DELAYED: &str = "input given per tensor, output seen per tensor = tensor.amax, format: e4m3, scale: f32 = given / 448";

pub struct Fused {
    pub name: &'static str,
    recipe: String,
    outputs: Outputs,
    layout: ScaleLayout,
    packing: Packing,
    is_grouped: bool,
}

impl Fused {
    fn preset(name: &'static str, recipe: &str) -> Self {
        Self {
            name,
            recipe: recipe.into(),
            outputs: Outputs::Rows,
            layout: ScaleLayout::RowMajor,
            packing: Packing::Dense,
            is_grouped: false,
        }
    }

    fn of(name: &'static str, fields: &[&str]) -> Self {
        Self::preset(name, &format!("recipe r {{ {} }}", fields.join(", ")))
    }

    pub fn all() -> Vec<Self> {
        let layout = ScaleLayout::Blocked128x4;
        let outputs = Outputs::RowsAndTransposed;
        vec![
            Self {
                layout,
                ..Self::preset("128x4", "mxfp8")
            },
            Self {
                outputs,
                ..Self::preset("transposed", "mxfp8")
            },
            Self {
                outputs: Outputs::RowsAndColumns,
                ..Self::preset("columns", "mxfp8")
            },
            Self {
                outputs,
                ..Self::preset("blockwise", "torchao/float8-128x128")
            },
            Self {
                outputs,
                ..Self::preset("rowwise", "torchao/float8-rowwise")
            },
            Self {
                layout: ScaleLayout::DeepGemm,
                ..Self::of("silu", &[SILU, BLOCKWISE])
            },
            Self::of("rms_norm", &[RMS_NORM, MXFP8]),
            Self::of("rms_norm_by_row", &[RMS_NORM, BY_ROW]),
            Self::of("rotation", &["rotation: hadamard(32)", MXFP4]),
            Self::of("delayed", &[DELAYED]),
            Self::preset("search", "search/nvfp4-four-over-six"),
            Self {
                is_grouped: true,
                ..Self::preset("grouped", "mxfp8")
            },
            Self {
                layout,
                outputs,
                is_grouped: true,
                ..Self::preset("training", "transformer-engine/nvfp4-gradients")
            },
            Self {
                packing: Packing::Ggml,
                ..Self::preset("q5_blocks", "ggml/q5-1")
            },
            Self {
                packing: Packing::Ggml,
                ..Self::preset("tq2_blocks", "ggml/tq2-0")
            },
        ]
    }

    pub fn compile(&self, input: Dtype, chip: Chip) -> GpuBinary {
        let builder = Kernel::builder(
            &Recipe::load(&self.recipe).unwrap(),
            Operation::Quantize,
            input,
        );
        let builder = builder
            .outputs(self.outputs)
            .scale_layout(self.layout)
            .packing(self.packing)
            .grouped(self.is_grouped);
        builder
            .compile_for(chip)
            .unwrap_or_else(|error| panic!("{} for {chip}: {error}", self.name))
    }
}

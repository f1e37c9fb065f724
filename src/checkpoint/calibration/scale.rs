//! The stored scales of activations. compressed-tensors derives them from an amax as it does a
//! weight's, so each is what a preset stores for a tensor of that one value.

use crate::checkpoint::plan::WriteStep;
use crate::checkpoint::reader::Matrix;
use crate::checkpoint::scheme::WeightForm;
use crate::file::{Declaration, Result, stored_type};
use crate::{Backend, Cast, Dtype, Kernel, Operation, Part, Recipe, RunOptions, Tensor};

pub(super) fn input_scale(
    form: WeightForm,
    layer: &Matrix,
    amax: f32,
) -> Result<WriteStep<'static>> {
    if form != WeightForm::Nvfp4 {
        return fp8_scale(format!("{}.input_scale", layer.name), layer.dtype, amax);
    }
    let bytes = stored_for(
        "compressed-tensors/nvfp4",
        Part::GlobalScale,
        layer.dtype,
        amax,
    )?;
    Ok(constant(
        format!("{}.input_global_scale", layer.name),
        Dtype::F32,
        bytes,
    ))
}

pub(super) fn fp8_scale(name: String, dtype: Dtype, amax: f32) -> Result<WriteStep<'static>> {
    let bytes = stored_for("compressed-tensors/fp8-channel", Part::Scales, dtype, amax)?;
    Ok(constant(name, dtype, bytes))
}

fn stored_for(preset: &str, part: Part, dtype: Dtype, amax: f32) -> Result<Vec<u8>> {
    let recipe = Recipe::preset(preset)?.with_param("keep_small", true)?;
    let kernel = Kernel::builder(&recipe, Operation::Quantize, dtype)
        .backend(Backend::Reference)
        .compile()?;
    // The model may have run in a wider type than it is stored in.
    let code = dtype
        .format()
        .encode(amax.into(), Cast::SATURATING)
        .to_le_bytes();
    let tensor = Tensor::from_bytes(&code[..dtype.size()], dtype, &[1])?;
    let quantized = kernel.quantize(tensor, &RunOptions::new().threads(1))?;
    Ok(quantized.part(part).expect("the preset stores it").to_vec())
}

fn constant(name: String, dtype: Dtype, bytes: Vec<u8>) -> WriteStep<'static> {
    let declared = Declaration {
        name,
        dtype: stored_type(dtype),
        shape: vec![1],
    };
    WriteStep::Constant(declared, bytes)
}

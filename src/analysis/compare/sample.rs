//! The built-in sample of `narrowcast compare`.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;
use safetensors::tensor::TensorView;

use crate::bf16;
use crate::file::{Result, TensorFile};

const NAME: &str = "built-in sample";

const SIDE: usize = 2048;
const DEVIATION: f32 = 0.02;
/// A trained layer has a few input channels whose weights are much larger than the rest.
const OUTLIER_SHARE: f64 = 0.01;
const OUTLIER_GAIN: f32 = 8.0;

/// A bf16 matrix that resembles a layer's weights, the same on every run.
pub(crate) fn weights() -> Result<TensorFile> {
    let mut random = Pcg64::seed_from_u64(0);
    let gains: Vec<f32> = (0..SIDE)
        .map(|_| {
            if random.random_bool(OUTLIER_SHARE) {
                OUTLIER_GAIN
            } else {
                1.0
            }
        })
        .collect();
    let gaussian =
        |gain: &f32| bf16::from_f32(random.sample::<f32, _>(StandardNormal) * DEVIATION * gain);
    let values: Vec<bf16> = gains
        .iter()
        .cycle()
        .take(SIDE * SIDE)
        .map(gaussian)
        .collect();
    let tensor = TensorView::new(
        safetensors::Dtype::BF16,
        vec![SIDE, SIDE],
        bytemuck::cast_slice(&values),
    );
    let bytes = tensor.and_then(|tensor| safetensors::serialize([("weights", tensor)], None));
    TensorFile::from_bytes(NAME, bytes.expect("the values fill the shape"))
}

pub(crate) fn description() -> String {
    format!(
        "{NAME}: {SIDE} x {SIDE} bf16 weights, Gaussian with {}% outlier columns",
        100.0 * OUTLIER_SHARE
    )
}

//! Calibration files, written from the format's description in `docs/calibration.md`.

use narrowcast::bf16;

use super::model::{Model, convert, is_refused};
use crate::support::Sandbox;
use crate::tensors::TensorFile;

pub const FLAGS: [&str; 2] = ["--calibration", "stats"];

#[derive(Clone)]
pub struct Statistics(pub TensorFile);

/// Mean squares that differ by orders of magnitude, and from name to name.
pub fn importance(name: &str, columns: usize) -> Vec<f32> {
    let seed = name.bytes().map(usize::from).sum::<usize>();
    let power = |column: usize| 4.0_f32.powi(((column * 5 + seed) % 7) as i32 - 3);
    (0..columns).map(power).collect()
}

impl Statistics {
    /// Each matrix has its [`importance`] and an amax of 3, and each stack's experts have theirs.
    pub fn of(model: &Model) -> Self {
        let mut file = TensorFile::default();
        file.metadata
            .insert("narrowcast.calibration".into(), "1".into());
        for (name, tensor) in &model.file.tensors {
            let name = name.trim_end_matches(".weight");
            let [ref stack @ .., rows, columns] = tensor.shape[..] else {
                continue;
            };
            let count = stack.iter().product();
            let values: Vec<bf16> = bytemuck::pod_collect_to_vec(&tensor.data);
            let starts = (0..count).flat_map(|matrix| [0, rows / 2].map(|row| matrix * rows + row));
            let sample = starts.flat_map(|row| &values[row * columns..][..32]);
            let sample = Vec::from_iter(sample.map(|value| value.to_f32()));
            let squares = (0..count).flat_map(|matrix| match stack {
                [] => importance(name, columns),
                _ => importance(&matrix.to_string(), columns),
            });
            file = file
                .with(
                    &format!("{name}.weight_sample"),
                    &[stack, &[2, 32]].concat(),
                    &sample,
                )
                .with(
                    &format!("{name}.input_mean_square"),
                    &[stack, &[columns]].concat(),
                    &Vec::from_iter(squares),
                )
                .with(&format!("{name}.input_amax"), stack, &vec![3.0_f32; count]);
        }
        Self(file)
    }

    /// Replaces the first values of a tensor, or adds a scalar.
    pub fn set(mut self, module: &str, field: &str, values: &[f32]) -> Self {
        let name = format!("{module}.{field}");
        let bytes: &[u8] = bytemuck::cast_slice(values);
        match self.0.tensors.get_mut(&name) {
            Some(tensor) => tensor.data[..bytes.len()].copy_from_slice(bytes),
            None => self.0 = self.0.with(&name, &[], values),
        }
        self
    }

    pub fn cache(self, module: &str, [keys, values]: [f32; 2]) -> Self {
        self.set(module, "key_amax", &[keys])
            .set(module, "value_amax", &[values])
    }

    pub fn without(mut self, module: &str) -> Self {
        self.0.tensors.retain(|name, _| !name.starts_with(module));
        self
    }

    pub fn renamed(mut self, from: &str, to: &str) -> Self {
        let tensors = self.0.tensors.into_iter();
        self.0.tensors = tensors
            .map(|(name, tensor)| (name.replace(from, to), tensor))
            .collect();
        self
    }

    /// A sandbox that holds the model as `in`, and this as `stats`.
    pub fn beside(&self, model: &Model) -> Sandbox {
        let sandbox = model.in_sandbox();
        sandbox.write("stats", self.0.bytes());
        sandbox
    }

    #[track_caller]
    pub fn convert(&self, model: &Model, options: &[&str]) -> Model {
        convert(&self.beside(model), &[options, &FLAGS].concat())
    }

    #[track_caller]
    pub fn is_refused(&self, model: &Model, status: i32, options: &[&str], cause: &str) {
        is_refused(
            &self.beside(model),
            status,
            &[options, &FLAGS].concat(),
            cause,
        );
    }
}

//! Gives a plan's layers their statistics, and adds the scales that follow from those.

mod cache;
mod inputs;
mod scale;

use std::collections::BTreeSet;

use narrowcast_ir::internal::Escaped;

use super::choices::ModelChoices;
use super::plan::{ModelPlan, WriteStep};
use super::reader::{Matrix, Reader};
use super::scheme::Weighting;
use super::tables::Quirk;
use crate::file::{Calibration, FileWindow, Match, Result, Settings, WeightSample};
use crate::{Backend, RunOptions};

/// A warning lists no more layers than this.
const MOST_NAMED: usize = 64;

impl<'a> ModelPlan<'a> {
    /// Does nothing without statistics.
    pub(super) fn calibrate(&mut self, choices: &ModelChoices) -> Result<()> {
        let Some(calibration) = self.calibration else {
            return Ok(());
        };
        // A sample is a few values, which are not worth a compilation.
        let settings = Settings::new(Backend::Reference, RunOptions::new(), &|_| true);
        let reader = Reader::new(&settings);
        self.find_inputs(calibration, &reader)?;
        if choices.activations {
            self.add_input_scales()?;
        }
        if choices.kv_cache {
            self.add_cache_scales(calibration, &reader)?;
        }
        let unsearched = self
            .schemes
            .iter()
            .filter(|own| own.weighting == Weighting::None);
        let unsearched = unsearched.filter(|own| !own.has_input_scale);
        let formats = BTreeSet::from_iter(unsearched.map(|own| own.form.name()));
        self.notes.extend(formats.into_iter().map(|format| {
            format!("{format} has no scales to search, so calibration does not change its weights")
        }));
        Ok(())
    }

    fn find_inputs(&mut self, calibration: &'a Calibration, reader: &Reader) -> Result<()> {
        let may_renumber = self.folder.traits.has(Quirk::Renumbered);
        let mut found = Vec::new();
        let mut absent = Vec::new();
        for (_, step) in &mut self.steps {
            let WriteStep::Quantize { matrix, inputs, .. } = step else {
                continue;
            };
            let sample = sample(reader, matrix)?;
            match calibration.find(&matrix.name, &sample, may_renumber) {
                Match::Conflict => return Err(calibration.conflict(&matrix.name)),
                Match::Absent => absent.push((matrix.name.clone(), sample)),
                Match::Found(layer) => {
                    found.push(layer);
                    let squares = calibration.mean_squares(layer)?;
                    let is_reached = layer.amax > 0.0 && squares.iter().any(|&mean| mean > 0.0);
                    *inputs = is_reached.then_some(layer);
                }
            }
            if inputs.is_none() {
                self.unreached.push(matrix.name.clone());
            }
        }
        if found.is_empty() {
            return Err(calibration.is_for_another_model("it has none of the layers to quantize"));
        }
        calibration.expect_unchanged(&found, &absent)?;
        if !self.unreached.is_empty() {
            self.warnings.push(format!(
                "calibration never reached these layers, so they are quantized without it: {}",
                listed(&self.unreached)
            ));
        }
        Ok(())
    }
}

fn sample(reader: &Reader, matrix: &Matrix) -> Result<WeightSample> {
    let kind = (matrix.dtype, matrix.weight.scales.is_some());
    WeightSample::read(matrix.shape[1], kind, |length, bytes| {
        let window = FileWindow {
            rows: 0..1,
            columns: 0..length,
        };
        reader.read(matrix, &window, bytes)
    })
}

fn listed(names: &[String]) -> String {
    let list = Escaped(names[..names.len().min(MOST_NAMED)].join(", ")).to_string();
    match names.len().saturating_sub(MOST_NAMED) {
        0 => list,
        more => format!("{list} and {more} more, which a dry run lists"),
    }
}

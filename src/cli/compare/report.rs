//! The figures of a comparison, as JSON and as text.

use comfy_table::CellAlignment;
use narrowcast_ir::internal::Escaped;
use serde::Serialize;

use crate::Recipe;
use crate::analysis::compare::{Measurement, Score, sample};
use crate::analysis::counted;
use crate::cli::args::recipe_label;
use crate::cli::table::plain_table;

#[derive(Serialize)]
pub(super) struct CompareReport {
    /// `None` for the built-in sample.
    pub file: Option<String>,
    pub tensors: usize,
    pub values: u64,
    pub non_finite_values: u64,
    /// The tensors that `--calibration` has statistics for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weighted_tensors: Option<usize>,
    pub backend: &'static str,
    pub threads: usize,
    pub recipes: Vec<RecipeRow>,
}

#[derive(Serialize)]
pub(super) struct RecipeRow {
    pub recipe: String,
    pub bits_per_value: f64,
    /// Infinite without error, and NaN without signal; both are `null` in JSON.
    pub sqnr_db: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weighted_sqnr_db: Option<f64>,
    pub max_error: f64,
    pub clipped_share: f64,
    pub flushed_share: f64,
    pub lost_values: u64,
    pub gb_per_s: f64,
}

impl RecipeRow {
    pub fn new(spec: &str, recipe: &Recipe, measured: &Measurement, wide_bytes: u64) -> Self {
        let Measurement {
            clipped,
            errors,
            weighted,
            ..
        } = *measured;
        Self {
            recipe: recipe_label(spec, recipe),
            bits_per_value: measured.bits_per_value(),
            sqnr_db: errors.score().sqnr_db,
            weighted_sqnr_db: weighted.map(|own| own.sqnr_db()),
            max_error: errors.largest,
            clipped_share: measured.per_value(clipped),
            flushed_share: measured.per_value(errors.flushed),
            lost_values: errors.lost,
            gb_per_s: measured.gb_per_s(wide_bytes),
        }
    }

    /// What recipes are ranked by: the weighted SQNR, if there is one.
    pub fn score(&self) -> Score {
        Score {
            sqnr_db: self.weighted_sqnr_db.unwrap_or(self.sqnr_db),
            has_lost: self.lost_values > 0,
        }
    }

    /// The name of the [`score`](Self::score).
    pub fn score_name(&self) -> &'static str {
        match self.weighted_sqnr_db {
            Some(_) => "Weighted SQNR",
            None => "SQNR",
        }
    }

    /// Each column's heading, and its text in this row.
    pub fn cells(&self) -> Vec<(&'static str, String)> {
        let in_decibels = |sqnr_db| {
            decibels(Score {
                sqnr_db,
                ..self.score()
            })
        };
        let mut cells = vec![
            ("recipe", Escaped(&self.recipe).to_string()),
            ("bits/value", format!("{:.2}", self.bits_per_value)),
        ];
        cells.extend(
            self.weighted_sqnr_db
                .map(|own| ("weighted dB", in_decibels(own))),
        );
        cells.extend([
            ("SQNR dB", in_decibels(self.sqnr_db)),
            ("max error", format!("{:.2e}", self.max_error)),
            ("clipped", percent(self.clipped_share)),
            ("flushed", percent(self.flushed_share)),
            ("GB/s", format!("{:.2}", self.gb_per_s)),
        ]);
        cells
    }
}

pub(super) fn decibels(Score { sqnr_db, has_lost }: Score) -> String {
    let sqnr = match sqnr_db {
        f64::INFINITY => "exact".to_owned(),
        _ if sqnr_db.is_nan() => "-".to_owned(),
        _ => format!("{sqnr_db:.2}"),
    };
    sqnr + if has_lost { "*" } else { "" }
}

/// Only a share of exactly zero looks like it.
pub(super) fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        percent => format!("{percent:.2}%"),
    }
}

impl CompareReport {
    /// Sorts the rows from the least weighted error on, if they have one. Those that lose values come
    /// last.
    pub fn rank(&mut self) {
        let merit = |row: &RecipeRow| {
            let sqnr_db = row
                .weighted_sqnr_db
                .filter(|own| !own.is_nan() && row.lost_values == 0);
            sqnr_db.unwrap_or(f64::NEG_INFINITY)
        };
        self.recipes.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    }

    pub fn headings(&self) -> Vec<&'static str> {
        let cells = self.recipes.iter().take(1).flat_map(RecipeRow::cells);
        cells.map(|(heading, _)| heading).collect()
    }

    pub fn text(&self) -> String {
        let mut table = plain_table(self.headings());
        let texts = |row: &RecipeRow| Vec::from_iter(row.cells().into_iter().map(|(_, text)| text));
        table.add_rows(self.recipes.iter().map(texts));
        table
            .column_iter_mut()
            .skip(1)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        format!(
            "{}\n\n{}\n\n{}",
            self.source(),
            table.trim_fmt(),
            self.notes().join("\n")
        )
    }

    /// What was measured.
    pub fn source(&self) -> String {
        self.file.as_ref().map_or_else(sample::description, |file| {
            format!("{}: {}", Escaped(file), self.size())
        })
    }

    fn size(&self) -> String {
        format!(
            "{} in {}",
            counted(self.values, "value"),
            counted(self.tensors as u64, "tensor")
        )
    }

    /// The lines under the table.
    pub fn notes(&self) -> Vec<String> {
        let threads = counted(self.threads as u64, "thread");
        let mut notes = vec![
            "SQNR: signal over quantization noise; higher is better, and 6 dB is worth about one bit.".into(),
            "clipped: beyond the format's range. flushed: not zero, but came back as zero.".into(),
            format!("GB/s: input quantized by {} on {threads}.", self.backend),
        ];
        if let Some(count) = self.weighted_tensors {
            let tensors = counted(count as u64, "tensor");
            notes.insert(0, format!("weighted: SQNR with each column weighted by its importance, over the {tensors} that calibration reached."));
        }
        if self.non_finite_values > 0 {
            let count = counted(self.non_finite_values, "value");
            notes.push(format!(
                "SQNR and max error leave out {count} that the input has as NaN or infinity."
            ));
        }
        notes.extend(
            self.recipes
                .iter()
                .filter(|row| row.lost_values > 0)
                .map(|row| {
                    let count = counted(row.lost_values, "finite value");
                    format!(
                        "* {} turned {count} into NaN or infinity, which its errors leave out.",
                        Escaped(&row.recipe)
                    )
                }),
        );
        notes
    }
}

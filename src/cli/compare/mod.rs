//! `narrowcast compare`.

mod page;
mod report;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use narrowcast_ir::internal::Escaped;
use report::{CompareReport, RecipeRow};

use super::args::{BackendArgs, PATTERN_HELP, SelectionArgs, load_recipe};
use super::console::{Stdout, tell};
use super::progress::byte_bar;
use super::quantize::note_f64;
use super::signals;
use super::with::{WithArgs, takes_files};
use crate::analysis::compare::{self, Measurement, Profile, sample};
use crate::file::{
    self, Calibration, Given, ImportanceSource, OutputKind, Settings, StoredTensor, TensorFile,
};
use crate::gguf::{GgufFile, Imatrix, TensorType};
use crate::{Backend, Recipe};

/// What joins the default recipes if there is an importance to search by.
const WEIGHTED_RECIPES: &[&str] = &["search/nvfp4-imatrix", "search/int4-imatrix"];

/// What takes their place for a GGUF model.
const GGUF_TYPES: &[TensorType] = {
    use TensorType::*;
    &[
        Q8_0, Q6_K, Q5_K, Q5_0, Q4_K, IQ4_NL, Q4_0, IQ4_XS, Q3_K, Q2_K,
    ]
};

#[derive(clap::Args)]
#[command(mut_arg("with", takes_files), after_help = PATTERN_HELP)]
pub(super) struct CompareArgs {
    /// A safetensors or GGUF file [default: a built-in sample that resembles a layer's weights]
    #[arg(value_name = "IN")]
    input: Option<PathBuf>,

    /// A preset's name, a .recipe file or recipe text; repeat it for each row [default: common
    /// presets]
    #[arg(short, long, value_name = "R")]
    recipe: Vec<String>,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    with: WithArgs,

    /// Rank by the error that these statistics weight, and give them to recipes with the input
    /// `importance`: a file from `calibrate`, or for a GGUF model from llama-imatrix
    #[arg(
        long,
        visible_alias = "imatrix",
        value_name = "FILE",
        requires = "input"
    )]
    calibration: Option<PathBuf>,

    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    /// Also write a web page with charts: error against size, the worst tensors, and each format's
    /// histogram
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl CompareArgs {
    pub fn run(mut self) -> Result<()> {
        let is_gguf = self.input.as_deref().is_some_and(GgufFile::is_at);
        if self.recipe.is_empty() {
            self.recipe = default_recipes(is_gguf, self.calibration.is_some());
        }
        let recipes: Vec<Recipe> = self
            .recipe
            .iter()
            .map(|spec| load_recipe(spec))
            .collect::<Result<_>>()?;
        let mut input = self.open(is_gguf)?;
        self.html.as_deref().map_or(Ok(()), expect_room_for_page)?;
        let source = self.importance_source(&input, is_gguf)?;
        if source.is_some() {
            self.with.supply_importance();
        }
        let given = self.with.open(&recipes, &mut input)?;
        let privacy = given.privacy(&input);
        let backend = self.backend.chosen();
        let (measurements, profiles) =
            self.measure(&input, &recipes, source.as_deref(), given, backend)?;
        note_f64(&input, "left out");

        let rows = self.recipe.iter().zip(&recipes).zip(&measurements);
        let rows = rows.map(|((spec, recipe), measured)| {
            RecipeRow::new(spec, recipe, measured, input.wide_bytes())
        });
        let mut report = CompareReport {
            file: self.input.map(|path| path.display().to_string()),
            tensors: measurements[0].tensors,
            values: measurements[0].values,
            non_finite_values: measurements[0].errors.non_finite,
            weighted_tensors: measurements[0].weighted.map(|own| own.tensors),
            backend: backend.name(),
            threads: rayon::current_num_threads(),
            recipes: rows.collect(),
        };
        // Neither output is lost if the other cannot be written.
        let saved = self.html.map_or(Ok(()), |path| -> Result<()> {
            let page = page::render(&report, &recipes, &profiles, &input)?;
            signals::deferred(|_| {
                file::write_whole(&[(&path, OutputKind::Page, page.as_bytes())], &privacy)
            })
        });
        report.rank();
        let text = if self.json {
            serde_json::to_string_pretty(&report)?
        } else {
            report.text()
        };
        saved.and(writeln!(Stdout, "{text}").map_err(Into::into))
    }

    /// The input, with its tensors selected.
    fn open(&self, is_gguf: bool) -> Result<TensorFile> {
        let mut input = match &self.input {
            Some(path) if is_gguf => return self.selection.of_gguf(path),
            Some(path) => TensorFile::open(path)?,
            None => sample::weights()?,
        };
        self.selection.apply(&mut input)?;
        Ok(input)
    }

    /// What `--calibration` names. It is checked against every tensor before any is measured.
    fn importance_source(
        &self,
        input: &TensorFile,
        is_gguf: bool,
    ) -> Result<Option<Box<dyn ImportanceSource>>> {
        let Some(path) = &self.calibration else {
            return Ok(None);
        };
        // An imatrix in the older format has no signature.
        let source: Box<dyn ImportanceSource> = if is_gguf || GgufFile::is_at(path) {
            Box::new(Imatrix::open(path)?)
        } else {
            Box::new(Calibration::open(path)?)
        };
        let [mut covered, mut matrices] = [0; 2];
        for (entry, _) in input.wide_entries() {
            covered += usize::from(source.importance(StoredTensor { input, entry })?.is_some());
            matrices += usize::from(entry.declared.shape.len() > 1);
        }
        ensure!(
            covered > 0,
            "{} has statistics for none of the tensors to compare; is it for another model?",
            Escaped(path.display())
        );
        if 2 * covered < matrices {
            tell(format_args!(
                "warning: {} has statistics for only {covered} of {matrices} matrices, so the ranking leaves out most",
                Escaped(path.display())
            ));
        }
        Ok(Some(source))
    }

    /// There are profiles only if there will be a page.
    fn measure(
        &self,
        input: &TensorFile,
        recipes: &[Recipe],
        source: Option<&dyn ImportanceSource>,
        given: Given,
        backend: Backend,
    ) -> Result<(Vec<Measurement>, Vec<Profile>)> {
        let bar = byte_bar(input.wide_bytes() * recipes.len() as u64)?;
        let progress = |bytes| {
            bar.inc(bytes);
            true
        };
        let settings = Settings::new(backend, self.backend.start()?, &progress);
        // The report counts what NaN and infinity cost.
        let settings = Settings {
            seed: self.seed,
            given,
            allows_non_finite: true,
            ..settings
        };
        let recipes = recipes.iter();
        if self.html.is_some() {
            return recipes
                .map(|recipe| Ok(compare::profile(input, recipe, source, &settings)?))
                .collect();
        }
        let measurements = recipes.map(|recipe| compare::measure(input, recipe, source, &settings));
        Ok((measurements.collect::<Result<_, _>>()?, Vec::new()))
    }
}

fn default_recipes(is_gguf: bool, has_importance: bool) -> Vec<String> {
    if !is_gguf {
        let weighted = WEIGHTED_RECIPES.iter().filter(|_| has_importance);
        return compare::DEFAULT_RECIPES
            .iter()
            .chain(weighted)
            .map(ToString::to_string)
            .collect();
    }
    let presets = GGUF_TYPES.iter().filter_map(|kind| {
        let weighted = kind.preset(true).filter(|_| has_importance);
        weighted.or(kind.preset(false))
    });
    presets.map(|preset| preset.name().to_owned()).collect()
}

/// `compare --html model.safetensors` is an easy slip, so no file of tensors is replaced, be it the
/// input or not.
fn expect_room_for_page(path: &Path) -> Result<()> {
    let is_named = |kind| {
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case(kind))
    };
    ensure!(
        !is_named("safetensors") && !is_named("recipe") && TensorFile::open(path).is_err(),
        "cannot write {}: it names a file of tensors or a recipe, which would be lost; `--html` takes the page's \
         name, such as compare.html",
        path.display()
    );
    signals::deferred(|_| file::expect_writable(path, OutputKind::Page))
}

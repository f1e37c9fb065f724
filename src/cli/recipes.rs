//! `narrowcast recipes`.

use std::io::Write;

use anyhow::Result;

use super::args::load_recipe;
use super::console::Stdout;
use super::table::plain_table;
use crate::{Format, Preset, Recipe};

#[derive(clap::Args)]
pub(super) struct RecipesArgs {
    /// A preset to print. A .recipe file, recipe text or NAME(epsilon=1e-6) is printed in canonical
    /// form
    name: Option<String>,
}

impl RecipesArgs {
    pub fn run(self) -> Result<()> {
        let text = match self.name {
            None => list()?,
            Some(name) => match Preset::find(&name) {
                Ok(preset) => preset.text().to_owned(),
                Err(_) => load_recipe(&name)?.to_string(),
            },
        };
        Ok(writeln!(Stdout, "{}", text.trim_end())?)
    }
}

fn list() -> Result<String> {
    let mut table = plain_table(["preset", "short", "format", "tile", "summary"]);
    for preset in Preset::all() {
        let recipe = Recipe::parse(preset.text())?;
        let format = match recipe.format() {
            Format::Codebook(_) => "codebook".to_owned(),
            format => format.to_string(),
        };
        // What follows the first sentence is detail, which `recipes NAME` shows.
        let summary = preset
            .summary()
            .split(". ")
            .next()
            .unwrap_or_default()
            .trim_end_matches('.');
        let short_name = preset.short_name().unwrap_or_default();
        table.add_row([
            preset.name(),
            short_name,
            &format,
            &recipe.tile().to_string(),
            summary,
        ]);
    }
    Ok(table.trim_fmt())
}

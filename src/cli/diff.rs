//! `narrowcast diff`: whether two recipes give the same bytes, and a small case in which they do
//! not.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::{Context, Result, ensure};
use comfy_table::{CellAlignment, Table};
use narrowcast_ir::internal::Port;

use super::Reported;
use super::args::{InputArg, load_recipe};
use super::console::Stdout;
use super::table::plain_table;
use super::trace::write_trace;
use super::with::WithArgs;
use crate::Extra;
use crate::analysis::diff::{Example, Pair, Trial, total, trials};
use crate::analysis::explain::{Trace, TracePoint};
use crate::analysis::probe::{Hex, ValueKind};

/// The most values of an example that are listed.
const MAX_SHOWN: usize = 12;

#[derive(clap::Args)]
pub(super) struct DiffArgs {
    /// A preset's name, a .recipe file or recipe text. NAME(epsilon=1e-6) sets a parameter
    a: String,

    /// The recipe to compare it with
    b: String,

    #[command(flatten)]
    input: InputArg,

    #[command(flatten)]
    with: WithArgs,
}

impl DiffArgs {
    pub fn run(self) -> Result<()> {
        let recipes = [load_recipe(&self.a)?, load_recipe(&self.b)?];
        let numbers = self.with.numbers(&recipes)?;
        self.with.expect_all(&recipes)?;
        recipes
            .iter()
            .try_for_each(|recipe| self.with.expect_finite(recipe, self.input.input))?;
        let pair = Pair::new(recipes, self.input.input, numbers, false)?;
        let trials = trials(&pair)?;
        let unlike = pair.unlike_parts();
        let first = trials.iter().find(|(_, trial)| trial.differs());

        let mut report = format!(
            "A is {}, B is {}\n",
            pair.recipes[0].name(),
            pair.recipes[1].name()
        );
        writeln!(report, "{}", verdict(&pair, &trials))?;
        unlike
            .iter()
            .try_for_each(|line| writeln!(report, "  {line}"))?;
        if let Some((values, first)) = first {
            writeln!(report, "\n{}\n", shares(&pair, &trials).trim_fmt())?;
            let example =
                Example::shrink(&pair, &first.input)?.context("the recipes do not differ")?;
            write_example(&mut report, &pair, &example, *values)?;
        }
        let written = Stdout.write_all(report.as_bytes());
        ensure!(unlike.is_empty() && first.is_none(), Reported);
        Ok(written?)
    }
}

fn verdict(pair: &Pair, trials: &[(ValueKind, Trial)]) -> String {
    let count: usize = trials.iter().map(|(_, trial)| trial.input.count()).sum();
    let tried = format!("{count} {} test values", pair.input);
    let agree = !trials.iter().any(|(_, trial)| trial.differs());
    if !pair.unlike_parts().is_empty() {
        let values = if agree {
            format!(", though the same values come back for all {tried}")
        } else {
            String::new()
        };
        return format!("They store different parts{values}:");
    }
    match trials.iter().find(|(_, trial)| trial.stores_differ(pair)) {
        None if agree => format!("They gave the same bytes on all {tried}."),
        None => {
            format!(
                "They stored the same bytes for all {tried}, but read them back as different values."
            )
        }
        Some((ValueKind::Gaussian, _)) => "They differ on ordinary data.".to_owned(),
        Some(_) => {
            "They gave the same bytes on gaussian data, and differ on edge cases.".to_owned()
        }
    }
}

/// The share of each part that differs, for each kind of values.
fn shares(pair: &Pair, trials: &[(ValueKind, Trial)]) -> Table {
    let name = |&port: &Port| pair.name_of(port);
    let mut table = plain_table(
        ["share that differs".to_owned()]
            .into_iter()
            .chain(pair.ports.iter().map(name)),
    );
    for kind in trials.chunk_by(|a, b| a.0 == b.0) {
        let shares = (0..pair.ports.len()).map(|port| {
            let [differing, all] = total(kind.iter().map(|(_, trial)| trial), port);
            percent(differing, all)
        });
        table.add_row([kind[0].0.to_string()].into_iter().chain(shares));
    }
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

/// Never rounds a difference away.
fn percent(count: usize, total: usize) -> String {
    let percent = 100.0 * count as f64 / total as f64;
    match count {
        0 => "0".to_owned(),
        _ if percent < 0.1 => format!("{percent:.4}%"),
        _ => format!("{percent:.2}%"),
    }
}

fn write_example(
    report: &mut String,
    pair: &Pair,
    example: &Example,
    values: ValueKind,
) -> Result<()> {
    let Example {
        input,
        results: [a, b],
        position,
        element,
    } = example;
    let is_needed = |at: &[usize; 2]| at == element || input.code(*at) != 0 || input.count() <= 2;
    let needed: Vec<_> = input.positions().filter(is_needed).collect();
    let is_shown = |at| at == *element || needed.iter().take(MAX_SHOWN).any(|&shown| shown == at);
    let point = |position| TracePoint {
        position,
        input: input.value(position),
        is_shown: is_shown(position),
    };
    let points: Vec<TracePoint> = input.positions().map(point).collect();

    let [rows, columns] = input.shape;
    let shown = points.iter().filter(|point| point.is_shown);
    let listed = if shown.clone().count() == input.count() && rows == 1 {
        format!(
            "the row {}",
            shown
                .map(|point| format!("{:?}", point.input))
                .collect::<Vec<_>>()
                .join(" ")
        )
    } else {
        let placed: Vec<_> = shown
            .map(|point| format!("{:?} at {:?}", point.input, point.position))
            .collect();
        let rest = if placed.len() < needed.len() {
            "other values"
        } else {
            "zeros"
        };
        format!(
            "a {rows} x {columns} tensor with {} among {rest}",
            placed.join(", ")
        )
    };
    writeln!(
        report,
        "An example, cut down from the {values} input: {listed}"
    )?;

    let what = match a.port {
        Port::Part(part) => pair.recipes[0]
            .definition(pair.input)
            .stored(part)
            .name
            .clone(),
        Port::Extra(_) => format!("output `{}`", a.name),
        _ => "value".to_owned(),
    };
    let [from_a, from_b] = [a, b].map(|grid| Hex(&grid.format, grid.code(*position)));
    writeln!(
        report,
        "The {what} of {:?} is {from_a} in A, and {from_b} in B.",
        input.value(*element)
    )?;
    for (letter, recipe) in ["A", "B"].into_iter().zip(&pair.recipes) {
        let given = |extra: &Extra, _| pair.numbers[&extra.name];
        write!(report, "\n{letter}, ")?;
        write_trace(
            report,
            &Trace {
                recipe,
                input: pair.input,
                points: &points,
                given: &given,
                seed: 0,
            },
        )?;
    }
    Ok(())
}

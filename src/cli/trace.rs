//! Prints a recipe's steps, for `explain` and `diff`.

use std::fmt::{self, Write};

use narrowcast_ir::internal::Level;

use super::table::plain_table;
use crate::analysis::explain::{Trace, TraceStep, TracedElement};

/// Writes the steps for the tensor, then for each tile, with a row for each of its elements.
pub(super) fn write_trace(out: &mut String, trace: &Trace) -> fmt::Result {
    let Trace { recipe, input, .. } = trace;
    let rounding = recipe.cast().rounding;
    let outer = String::from_iter(
        recipe
            .outer_tiles()
            .map(|(name, tile)| format!(", {name} {tile}")),
    );
    writeln!(
        out,
        "{}: {input} to {}, {rounding}, tile {}{outer}",
        recipe.name(),
        recipe.format(),
        recipe.tile()
    )?;
    let tiles = trace.tiles();
    for (number, ([row, column], elements)) in tiles.iter().enumerate() {
        if number == 0 {
            write_list(
                out,
                elements[0]
                    .steps
                    .iter()
                    .filter(|step| step.level <= Level::Tensor),
            )?;
        }
        if tiles.len() > 1 {
            writeln!(out, "\n  tile [{row}, {column}]")?;
        }
        write_list(
            out,
            elements[0]
                .steps
                .iter()
                .filter(|step| step.level == Level::Tile),
        )?;
        writeln!(out)?;
        write_elements(out, elements)?;
    }
    Ok(())
}

fn write_list<'a>(out: &mut String, steps: impl Iterator<Item = &'a TraceStep>) -> fmt::Result {
    steps
        .into_iter()
        .try_for_each(|step| writeln!(out, "  {:13} {}", step.name, step.result))
}

fn write_elements(out: &mut String, elements: &[TracedElement]) -> fmt::Result {
    let cells = |element: &TracedElement, cell: fn(&TraceStep) -> String| -> Vec<String> {
        element
            .steps
            .iter()
            .filter(|step| step.level == Level::Element)
            .map(cell)
            .collect()
    };
    let mut table = plain_table(cells(&elements[0], |step| step.name.clone()));
    table.add_rows(
        elements
            .iter()
            .map(|element| cells(element, |step| step.result.to_string())),
    );
    table
        .lines()
        .try_for_each(|line| writeln!(out, "  {}", line.trim_end()))
}

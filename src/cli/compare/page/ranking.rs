//! Puts the recipes in the page's order, and finds the frontier.

use crate::Recipe;
use crate::analysis::compare::Profile;
use crate::cli::compare::report::RecipeRow;

/// A recipe with all that was measured of it.
pub(super) struct Entrant<'a> {
    /// The recipe's place on the page, from 1.
    pub number: usize,
    pub row: &'a RecipeRow,
    pub recipe: &'a Recipe,
    pub profile: &'a Profile,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Frontier,
    /// The index of the most accurate recipe that is no larger.
    BeatenBy(usize),
    /// The recipe's SQNR leaves out values that it destroyed, so it is not ranked.
    LosesValues,
    NoSignal,
}

/// Bits and decibels as the table shows them: a difference that nobody can see decides nothing.
fn merits(row: &RecipeRow) -> (f64, f64) {
    let shown = |figure: f64| format!("{figure:.2}").parse().unwrap_or(figure);
    (shown(row.bits_per_value), shown(row.score().sqnr_db))
}

/// From the fewest bits to the most, and among equals from the least error.
pub(super) fn rank<'a>(
    rows: &'a [RecipeRow],
    recipes: &'a [Recipe],
    profiles: &'a [Profile],
) -> Vec<Entrant<'a>> {
    let mut sorted: Vec<_> = rows.iter().zip(recipes).zip(profiles).collect();
    sorted.sort_by(|((a, _), _), ((b, _), _)| {
        let a = merits(a);
        let b = merits(b);
        a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1))
    });
    let mut best: Option<(usize, (f64, f64))> = None;
    let enter = |(index, ((row, recipe), profile)): (usize, ((&'a RecipeRow, _), _))| {
        let own = merits(row);
        let standing = match best {
            _ if row.lost_values > 0 => Standing::LosesValues,
            _ if row.score().sqnr_db.is_nan() || row.score().sqnr_db == f64::NEG_INFINITY => {
                Standing::NoSignal
            }
            Some((_, other)) if other == own => Standing::Frontier,
            Some((leader, other)) if other.1 >= own.1 => Standing::BeatenBy(leader),
            _ => {
                best = Some((index, own));
                Standing::Frontier
            }
        };
        Entrant {
            number: index + 1,
            row,
            recipe,
            profile,
            standing,
        }
    };
    sorted.into_iter().enumerate().map(enter).collect()
}

//! The searching presets, against one plain recipe for each candidate.

use narrowcast::{Backend, Preset, Recipe};

use crate::presets::support::{backends, bell_curve, quantize_row};

/// Each tile's squared error, in f64.
fn errors(text: &str, backend: Backend, row: &[f32]) -> Vec<f64> {
    let recipe = Recipe::parse(text).unwrap();
    let restored = quantize_row(&recipe, backend, row)
        .dequantize::<f32>()
        .unwrap();
    let width = recipe.tile().columns.size(0);
    let squares: Vec<f64> = row
        .iter()
        .zip(restored)
        .map(|(&x, back)| (f64::from(back) - f64::from(x)).powi(2))
        .collect();
    squares
        .chunks(width)
        .map(|tile| tile.iter().sum())
        .collect()
}

/// Returns how many tiles gain from each candidate after the first.
fn check(preset: &str, name: &str, candidates: &[&str]) -> Vec<usize> {
    let text = Preset::find(preset).unwrap().text();
    let mut gains = vec![0; candidates.len()];
    let search = format!("search {name} = [{}]", candidates.join(", "));
    assert!(text.contains(&search));
    for magnitude in [1e-30, 1.0, 1e30] {
        let row: Vec<f32> = bell_curve(4099)
            .into_iter()
            .map(|x| x * magnitude)
            .collect();
        let alone = |candidate| {
            errors(
                &text.replace(&search, &format!("let {name} = {candidate}")),
                Backend::Reference,
                &row,
            )
        };
        let each: Vec<_> = candidates.iter().map(alone).collect();
        for backend in backends() {
            for (tile, found) in errors(text, backend, &row).into_iter().enumerate() {
                // The kernel compares f32 sums.
                assert!(
                    each.iter().all(|own| found <= own[tile] * (1.0 + 1e-6)),
                    "tile {tile} on {backend}"
                );
                gains[each.iter().position(|own| own[tile] == found).unwrap()] += 1;
            }
        }
    }
    gains.split_off(1)
}

#[test]
fn four_over_six_takes_the_better_of_both() {
    assert!(check("search/nvfp4-four-over-six", "top", &["6", "4"])[0] > 100);
}

#[test]
fn mxfp4_takes_the_best_of_three_and_starts_from_the_ocp_scale() {
    assert!(check("search/mxfp4", "factor", &["1", "2", "0.5"])[0] > 20);
    let row = bell_curve(4099);
    let [searched, plain] = ["search/mxfp4", "ocp/mxfp4"]
        .map(|name| errors(Preset::find(name).unwrap().text(), Backend::Reference, &row));
    assert!(
        searched
            .iter()
            .zip(plain)
            .all(|(&searched, plain)| searched <= plain * (1.0 + 1e-6))
    );
}

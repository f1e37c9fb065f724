//! The recipes and tables in the docs. Their Rust blocks are doctests.

use narrowcast::{Dtype, Format, Part, Preset, Recipe, RecipeError, Rounding};

use crate::presets::support::read;

fn page(name: &str) -> String {
    String::from_utf8(read(&format!("docs/{name}.md")))
        .unwrap()
        .replace("\r\n", "\n")
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The cells of the first table under `heading`, without its head and without backticks.
fn table(page: &str, heading: &str) -> Vec<Vec<String>> {
    let lines = page
        .lines()
        .skip_while(|line| *line != heading)
        .skip_while(|line| !line.starts_with('|'));
    let cells = |line: &str| {
        line.trim_matches('|')
            .split('|')
            .map(|cell| cell.trim().replace('`', ""))
            .collect()
    };
    lines
        .take_while(|line| line.starts_with('|'))
        .skip(2)
        .map(cells)
        .collect()
}

#[test]
fn every_recipe_parses_without_warnings() {
    for page in ["language", "formats"].map(page) {
        let recipes: Vec<Recipe> = blocks(&page, "recipe")
            .map(|text| Recipe::parse(text).unwrap())
            .collect();
        assert!(!recipes.is_empty());
        recipes
            .iter()
            .for_each(|recipe| assert_eq!(recipe.warnings(), []));
    }
}

#[test]
fn the_warning_is_quoted_as_it_is_printed() {
    let page = page("language");
    let quoted = blocks(&page, "text").next().unwrap();
    let recipe = Recipe::parse(
        quoted
            .lines()
            .find_map(|line| line.strip_prefix("1 | "))
            .unwrap(),
    )
    .unwrap();
    assert_eq!(quoted, format!("warning: {}\n", recipe.warnings()[0]));
}

/// The names that the parser offers in place of the unknown one in `fields`.
fn choices(fields: &str) -> Vec<String> {
    let Err(RecipeError::Invalid(mistake)) = Recipe::parse(&format!("recipe r {{ {fields} }}"))
    else {
        panic!("`{fields}` has no mistake");
    };
    let mut names: Vec<String> = mistake
        .help()
        .unwrap()
        .strip_prefix("the choices are ")
        .unwrap()
        .split(", ")
        .map(str::to_owned)
        .collect();
    names.sort();
    names
}

#[test]
fn the_reference_has_every_field_and_function() {
    let page = page("language");
    let mut fields: Vec<String> = table(&page, "## Fields")
        .into_iter()
        .map(|row| row[0].clone())
        .collect();
    fields.sort();
    assert_eq!(fields, choices("qqqqqq: 1"));

    let calls: String = table(&page, "### Functions")
        .into_iter()
        .map(|row| format!("{}, ", row[0]))
        .collect();
    let mut functions: Vec<&str> = calls
        .split("), ")
        .filter_map(|call| Some(call.split_once('(')?.0))
        .collect();
    functions.sort_unstable();
    functions.dedup();
    assert_eq!(functions, choices("element: qqqqqq(x)"));
}

#[test]
fn the_tables_of_formats_are_true() {
    let page = page("formats");
    let row = |(name, format): (&str, Format)| {
        let details = match &format {
            Format::Float(float) => {
                let max = if float.max() < 1e6 {
                    float.max().to_string()
                } else {
                    format!("{:e}", float.max())
                };
                let least = f64::from(float.decode(float.has_zero().into()))
                    .log2()
                    .round();
                let fields = format!(
                    "{} {} {}",
                    float.exponent_bits(),
                    float.mantissa_bits(),
                    float.bias()
                );
                format!("{fields} {} {max} 2^{least}", float.specials())
            }
            _ => format!("{} {}", format.min(), format.max()),
        };
        format!("{name} {} {details}", format.bits())
    };
    let rows = [table(&page, "## Floats"), table(&page, "## Integers")].concat();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.join(" "))),
        Vec::from_iter(Format::named().map(row))
    );

    let modes = table(&page, "## Rounding")
        .into_iter()
        .map(|row| row[0].parse().unwrap());
    assert_eq!(modes.collect::<Vec<Rounding>>(), Rounding::ALL);
}

fn also_stores(recipe: &Recipe) -> String {
    let both = recipe.parts(Dtype::F32).zip(recipe.parts(Dtype::F16));
    let entries = both.filter_map(|((part, format), (_, for_f16))| {
        let name = if Part::FIELDS.contains(&part) {
            recipe.part_name(part)
        } else {
            part.field()
        };
        match part {
            Part::Codes => None,
            Part::ZeroPoints => Some("zero_point".to_owned()),
            _ if format == for_f16 => {
                Some(format!("{name} {}", format.to_string().split('(').next()?))
            }
            _ => Some(format!("{name} input")),
        }
    });
    entries.collect::<Vec<_>>().join(", ")
}

#[test]
fn the_tables_of_presets_are_true() {
    let page = page("presets");
    let rows = table(&page, "## All presets");
    assert_eq!(rows.len(), Preset::all().len());
    for (row, preset) in rows.iter().zip(Preset::all()) {
        let recipe = Recipe::parse(preset.text()).unwrap();
        let format = recipe.format().to_string();
        let tile = recipe.tile().to_string();
        let format = format.split('(').next().unwrap();
        assert_eq!(
            row[..],
            [
                preset.name(),
                format,
                &tile,
                &also_stores(&recipe),
                preset.summary()
            ]
        );
    }

    let mut short_names = table(&page, "# Presets");
    let mut expected: Vec<_> = Preset::all()
        .iter()
        .filter_map(|preset| Some([preset.short_name()?, preset.name()]))
        .collect();
    short_names.sort();
    expected.sort_unstable();
    assert_eq!(short_names, expected);
}

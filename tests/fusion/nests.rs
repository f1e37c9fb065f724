//! Random recipes with outer tiles, stored fields, reductions, loops and functions.

use narrowcast::Recipe;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

/// A tile, and then the tiles around it.
const TILINGS: &[&[&str]] = &[
    &["1, 32"],
    &["1, 16"],
    &["1, 7"],
    &["1, 128"],
    &["4, 4"],
    &["32, 1"],
    &["1, *"],
    &["*, *"],
    &["*, 4"],
    &["1, 16", "1, 256"],
    &["1, 32", "1, 256"],
    &["1, 2", "1, 16"],
    &["1, 5", "1, 15"],
    &["1, 16", "1, *"],
    &["1, 16", "2, *"],
    &["1, 32", "4, 32"],
    &["1, 64", "1, 4096"],
    &["4, 4", "8, 16"],
    &["2, 8", "*, 8"],
    &["1, 8", "1, 32", "1, 128"],
    &["1, 4", "2, 8", "6, 48", "12, *"],
];
const OUTER_TILES: [&str; 3] = ["block", "slab", "sheet"];
const INPUTS: &[(&str, Level)] = &[
    ("importance: f32 per column", ELEMENT),
    ("importance per element", ELEMENT),
    ("gain per tile", TILE),
    ("gain per tensor", TENSOR),
];
const FORMATS: &[&str] = &[
    "uint4",
    "uint4",
    "int8",
    "uint3",
    "e4m3",
    "e2m1",
    "int1",
    "codebook(3, -1, 0.5, 0.5, -7, ties = up)",
];
const FIELD_FORMATS: &[&str] = &["f32", "f16", "input", "e8m0", "uint6", "int4", "uint1"];
const REDUCTIONS: &[&str] = &["sum", "sum", "sum", "mean", "amax", "min", "max", "peak"];
const ROUNDS: &[&str] = &["0..3", "1..=2", "[2, -1..=0]", "[0.5]", "0..5"];
const FUNCTION: &str = "fn spread(group, v) { (group.max(v) - group.min(v), group.mean(v)) }";

/// How coarse a value is. Outer tiles lie between [`TILE`] and [`TENSOR`].
type Level = usize;
const ELEMENT: Level = 0;
const TILE: Level = 1;
const TENSOR: Level = 5;

struct Writer<'a> {
    rng: &'a mut Pcg64,
    /// The scopes that a reduction may take here.
    scopes: Vec<Level>,
    names: Vec<(String, Level)>,
    named: usize,
}

fn scope_name(level: Level) -> &'static str {
    match level {
        TILE => "tile",
        TENSOR => "tensor",
        _ => OUTER_TILES[level - 2],
    }
}

impl Writer<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    fn fresh_name(&mut self) -> String {
        self.named += 1;
        format!("v{}", self.named)
    }

    fn any_scope(&mut self) -> Level {
        self.pick(&self.scopes.clone())
    }

    /// A name that is no finer than `level`. Late ones are likelier, so that little goes unused.
    fn name(&mut self, level: Level) -> String {
        let names = self.names.iter().filter(|name| name.1 >= level);
        let mut names: Vec<String> = names.map(|name| name.0.clone()).collect();
        if self.rng.random_bool(0.6) {
            names.drain(..names.len().saturating_sub(3));
        }
        names.choose(self.rng).cloned().unwrap_or("0.75".to_owned())
    }

    /// A value that is no finer than `level`.
    fn value(&mut self, level: Level, depth: usize) -> String {
        if depth == 0 {
            return self.name(level);
        }
        let [a, b] = [(); 2].map(|()| self.value(level, depth - 1));
        match self.rng.random_range(0..12) {
            0..3 => self.reduction(level, depth - 1).unwrap_or(a),
            3..5 => format!("({a} + {b})"),
            5 => format!("({a} - 0.5 * {b})"),
            6..8 => format!("{a} * {b}"),
            8 => format!("{a} / (1 + abs({b}))"),
            9 => format!("select({a} < {b}, {a}, rint({b}))"),
            10 => format!("clamp({a}, -2, 3)"),
            _ => a,
        }
    }

    fn reduction(&mut self, level: Level, depth: usize) -> Option<String> {
        let scopes: Vec<Level> = self
            .scopes
            .iter()
            .copied()
            .filter(|&s| s >= level)
            .collect();
        let scope = *scopes[..scopes.len().min(2)].choose(self.rng)?;
        let term = self.member(scope, depth);
        let reduction = self.pick(REDUCTIONS);
        Some(format!("{}.{reduction}({term})", scope_name(scope)))
    }

    /// A value that differs within a scope.
    fn member(&mut self, scope: Level, depth: usize) -> String {
        let finer = self.names.iter().filter(|name| name.1 < scope);
        let (name, level) = self.pick(&Vec::from_iter(finer.cloned()));
        format!("{name} * {}", self.value(level, depth))
    }

    /// A value of just this level.
    fn varying(&mut self, level: Level) -> String {
        let own = match level {
            ELEMENT => "x".to_owned(),
            _ => format!("{}.{}", scope_name(level), self.pick(REDUCTIONS)),
        };
        format!("{own} * 0.25 + {}", self.value(level, 1))
    }

    fn binding(&mut self) -> String {
        let level = match self.rng.random_range(0..3) {
            0 => ELEMENT,
            _ => self.any_scope(),
        };
        let (name, value) = (self.fresh_name(), self.value(level, 2));
        let value = format!("{value} + {}", self.varying(level));
        self.names.push((name.clone(), level));
        format!("let {name} = {value}")
    }

    fn call(&mut self) -> String {
        let scope = self.any_scope();
        let term = self.member(scope, 0);
        let [range, mean] = [(); 2].map(|()| self.fresh_name());
        let call = format!(
            "let ({range}, {mean}) = spread({}, {term})",
            scope_name(scope)
        );
        self.names.extend([(range, scope), (mean, scope)]);
        call
    }

    /// A `repeat` or a `sweep`, with at most `depth` more inside it.
    fn any_loop(&mut self, depth: usize) -> String {
        let scopes = self.scopes.clone();
        self.scopes.retain(|&scope| scope != TENSOR);
        let scope = self.any_scope();
        let is_sweep = self.rng.random_bool(0.35);
        let mut variables = vec![(self.fresh_name(), scope)];
        for _ in 0..self.rng.random_range(0..3) {
            let level = self.pick(&[scope, ELEMENT]);
            variables.push((self.fresh_name(), level));
        }
        let starts = variables
            .iter()
            .map(|(name, level)| format!("{name} = {}", self.varying(*level)));
        let starts = starts.collect::<Vec<_>>().join(", ");
        self.names.extend(variables.clone());
        let outside = self.names.len();

        let mut body = Vec::new();
        let head = if is_sweep {
            self.scopes.clear();
            format!("sweep {}", scope_name(scope))
        } else {
            let round = self.fresh_name();
            self.names.push((round.clone(), TENSOR));
            for _ in 0..self.rng.random_range(0..3) {
                body.push(match self.rng.random_range(0..3) {
                    0 if depth > 0 => self.any_loop(depth - 1),
                    _ => self.binding(),
                });
            }
            format!("repeat {round} in {}", self.pick(ROUNDS))
        };
        for (name, level) in variables {
            let next = self.value(if is_sweep { ELEMENT } else { level }, 2);
            body.push(match self.rng.random_range(0..2) {
                0 => format!("{name} = 0.5 * {name} + {next}"),
                _ => format!("{name} = select({next} < {name}, {next}, {name})"),
            });
        }
        self.names.truncate(outside);
        self.scopes = scopes;
        format!("{head} with {starts} {{ {} }}", body.join(", "))
    }

    fn fields(&mut self, x: &str) -> String {
        let tiling = self.pick(TILINGS);
        let format = self.pick(FORMATS);
        let mut fields = vec![
            format!("{FUNCTION}, tile: [{}], format: {format}", tiling[0]),
            x.to_owned(),
        ];
        for (level, (name, shape)) in (2..).zip(OUTER_TILES.iter().zip(&tiling[1..])) {
            fields.push(format!("tile {name}: [{shape}]"));
            self.scopes.push(level);
        }
        if self.rng.random_bool(0.3) {
            self.scopes.push(TENSOR);
        }
        if self.rng.random_bool(0.4) {
            let (input, level) = self.pick(INPUTS);
            fields.push(format!("input {input}"));
            let name = input.split([':', ' ']).next().unwrap();
            self.names.push((name.to_owned(), level));
        }
        for _ in 0..self.rng.random_range(1..4) {
            fields.push(match self.rng.random_range(0..5) {
                0 | 1 => self.any_loop(1),
                2 => self.call(),
                _ => self.binding(),
            });
        }
        let mut value = "code * scale".to_owned();
        for _ in 0..self.rng.random_range(0..3) {
            let (name, scope) = (self.fresh_name(), self.any_scope());
            let format = self.pick(FIELD_FORMATS);
            let (per, stored) = (scope_name(scope), self.varying(scope));
            fields.push(format!("store {name}: {format} per {per} = {stored}"));
            value = format!("{value} {} {name}", self.pick(&["+", "*"]));
            self.names.push((name, scope));
        }
        let mut factor = "1";
        if self.rng.random_bool(0.15) {
            let weight = self.name(ELEMENT);
            fields.push(format!("search f = [1, 0.5, 2] weighted by abs({weight})"));
            factor = "f";
        }
        let (format, scale) = (self.pick(&["f32", "f16"]), self.varying(TILE));
        fields.push(format!("scale: {format} = ({scale}) * {factor}"));
        fields.push(format!("element: x / scale + {}", self.value(ELEMENT, 1)));
        fields.push(format!("value: {value}"));
        fields.retain(|field| !field.is_empty());
        fields.join(",\n")
    }
}

/// A recipe's fields, with `x`, which are those for the work before the cast.
pub fn fields(x: &str, rng: &mut Pcg64) -> String {
    let mut refusals = Vec::new();
    // The writer does not know every rule, such as which tiles are too large to sweep.
    while refusals.len() < 30 {
        let mut writer = Writer {
            rng,
            scopes: vec![TILE],
            names: vec![("x".to_owned(), ELEMENT), ("amax".to_owned(), TILE)],
            named: 0,
        };
        let fields = writer.fields(x);
        match Recipe::parse(&format!("recipe r {{ {fields} }}")) {
            Ok(_) => return fields,
            Err(error) => refusals.push(error.to_string()),
        }
    }
    panic!("{}", refusals.join("\n"))
}

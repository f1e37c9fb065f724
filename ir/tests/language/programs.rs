//! Random loops, reductions and calls, each written as text and with the builder.

use narrowcast_ir::internal::{Evaluator, Matrix, Signature, Stages, Target};
use narrowcast_ir::{
    Dtype, Expr, Extent, Format, FunctionBuilder, LoopBuilder, Operation, Recipe, RecipeBuilder,
    Tile,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::{assert_prints_faithfully, same, seeded, text_of};

#[derive(Clone, Debug)]
enum Term {
    BuiltIn(&'static str),
    /// One of the names in sight.
    Name(Index),
    Difference(Box<Term>, Box<Term>),
    /// A function or a reduction, of the term times a built-in name.
    Call(&'static str, Box<Term>, &'static str),
}

#[derive(Clone, Debug)]
enum Statement {
    Let(Term),
    /// To one of the variables in sight.
    Assign(Index, Term),
    /// A sweep of the scope, or else a `repeat`. Its variable has a first value, and after the body
    /// a new one.
    Loop(Option<&'static str>, [Term; 2], Vec<Statement>),
}

fn term() -> impl Strategy<Value = Term> {
    const BUILT_IN: &[&str] = &["x", "x", "amax", "block.min", "tensor.mean", "format.max"];
    const CALLS: &[&str] = &[
        "tile.sum",
        "tile.peak",
        "block.max",
        "block.mean",
        "page.count",
        "page.amax",
        "tensor.sum",
        "cube",
        "inverse",
    ];
    let leaf = prop_oneof![
        1 => select(BUILT_IN).prop_map(Term::BuiltIn),
        2 => any::<Index>().prop_map(Term::Name),
    ];
    leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| Term::Difference(a.into(), b.into())),
            (select(CALLS), inner, select(&["x", "x", "x", "amax"][..]))
                .prop_map(|(function, a, factor)| Term::Call(function, a.into(), factor)),
        ]
    })
}

fn statement() -> impl Strategy<Value = Statement> {
    const SWEPT: &[Option<&str>] = &[None, None, None, Some("tile"), Some("block"), Some("page")];
    let leaf = prop_oneof![
        term().prop_map(Statement::Let),
        (any::<Index>(), term()).prop_map(|(variable, value)| Statement::Assign(variable, value)),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (select(SWEPT), [term(), term()], vec(inner, 0..3))
            .prop_map(|(scope, values, body)| Statement::Loop(scope, values, body))
    })
}

/// A statement for a builder.
enum Built {
    Let(String, Expr),
    Assign(String, Expr),
    Loop(LoopBuilder),
}

/// The names in sight.
#[derive(Clone)]
struct Writer {
    names: Vec<String>,
    variables: Vec<String>,
}

impl Writer {
    fn term(&self, term: &Term) -> (String, Expr) {
        let name = |name: &str| (name.to_owned(), Expr::name(name));
        match term {
            Term::BuiltIn(own) => name(own),
            Term::Name(index) => name(index.get::<String>(&self.names)),
            Term::Difference(a, b) => {
                let [a, b] = [a, b].map(|own| self.term(own));
                (format!("({} - {})", a.0, b.0), a.1 - b.1)
            }
            Term::Call(function, a, factor) => {
                let (text, built) = self.term(a);
                (
                    format!("{function}({text} * {factor})"),
                    Expr::call(function, [built * Expr::name(factor)]),
                )
            }
        }
    }

    fn define(&mut self) -> String {
        let name = format!("n{}", self.names.len());
        self.names.push(name.clone());
        name
    }

    fn statement(&mut self, statement: &Statement) -> (String, Built) {
        match statement {
            Statement::Assign(variable, value) if !self.variables.is_empty() => {
                let name = variable.get(&self.variables);
                let (text, built) = self.term(value);
                (
                    format!("{name} = {text},"),
                    Built::Assign(name.clone(), built),
                )
            }
            Statement::Let(value) | Statement::Assign(_, value) => {
                let (text, built) = self.term(value);
                let name = self.define();
                (format!("let {name} = {text},"), Built::Let(name, built))
            }
            Statement::Loop(scope, [start, last], body) => {
                let start = self.term(start);
                let variable = self.define();
                let mut inner = self.clone();
                inner.variables.push(variable.clone());
                let (mut text, header) = match scope {
                    Some(scope) => (format!("sweep {scope}"), LoopBuilder::sweep(scope)),
                    None => {
                        let counter = inner.define();
                        let rounds = [2.0.into(), Expr::range(-1, 0)];
                        (
                            format!("repeat {counter} in [2, -1..=0]"),
                            LoopBuilder::repeat(&counter, rounds),
                        )
                    }
                };
                text += &format!(" with {variable} = {} {{", start.0);
                let mut built = header.with(&variable, start.1);
                for statement in body {
                    let (line, own) = inner.statement(statement);
                    text += &line;
                    built = match own {
                        Built::Let(name, value) => built.define(&name, value),
                        Built::Assign(name, value) => built.assign(&name, value),
                        Built::Loop(own) => built.run(own),
                    };
                }
                let last = inner.term(last);
                text += &format!("{variable} = {variable} + {} }}", last.0);
                (
                    text,
                    Built::Loop(built.assign(&variable, Expr::name(&variable) + last.1)),
                )
            }
        }
    }
}

/// A recipe whose fields read the last name that the statements define.
fn write(tile: Tile, statements: &[Statement]) -> (String, RecipeBuilder) {
    let name = Expr::name;
    let mut text = format!(
        "format: int4, tile: {tile}, tile block: [2, 4], tile page: [2, *], use ggml::inverse,
        fn cube(v) {{ repeat _ in 1..=2 with p = v {{ p = p * v }}, p }}, param n0 = 0.5,"
    );
    let power = LoopBuilder::repeat("_", [Expr::range(1, 2)]).with("p", name("v"));
    let cube = FunctionBuilder::new("cube", &["v"]).run(power.assign("p", name("p") * name("v")));
    let mut builder = Recipe::builder("r")
        .format(Format::INT4)
        .tile(tile)
        .outer_tile("block", Tile::new(2, 4))
        .outer_tile("page", Tile::new(2, Extent::Whole))
        .import("ggml", "inverse")
        .function(cube, [name("p")])
        .param("n0", 0.5);

    let mut writer = Writer {
        names: vec!["n0".to_owned()],
        variables: Vec::new(),
    };
    for statement in statements {
        let (line, own) = writer.statement(statement);
        text += &line;
        builder = match own {
            Built::Let(name, value) | Built::Assign(name, value) => builder.define(&name, value),
            Built::Loop(own) => builder.run(own),
        };
    }
    let last = &writer.names[writer.names.len() - 1];
    text += &format!("store d: f32 per block = block.sum(x * {last}), element: {last} / d");
    let sum = Expr::call("block.sum", [Expr::x() * name(last)]);
    let builder = builder
        .store("d", Format::F32, "block", sum)
        .element(name(last) / name("d"));
    (text_of(&text), builder)
}

/// Checks that what the evaluator remembers of one place changes no result at another.
fn assert_places_are_independent(recipe: &Recipe) {
    let x = Vec::from_iter((0..15_u8).map(|n| f32::from(n * 7 % 11) / 8.0 - 0.6));
    let matrix = Matrix {
        columns: 5,
        ..Matrix::row(&x)
    };
    let definition = recipe.definition(Dtype::F32);
    let mut shared = Evaluator::new(definition, &matrix);
    for place in [[2, 4], [0, 0], [1, 3], [0, 4], [0, 1]] {
        for stored in &definition.parts {
            let id = stored.formula.result;
            let fresh = Evaluator::new(definition, &matrix).at(id, place);
            assert!(same(shared.at(id, place), fresh), "{recipe}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_program_is_refused_or_prints_runs_and_compiles(
        tile in select(&[[1, 2], [2, 1], [2, 4]][..]),
        statements in vec(statement(), 1..3),
    ) {
        let (text, builder) = write(Tile::new(tile[0], tile[1]), &statements);
        match (Recipe::parse(&text), builder.build()) {
            (Ok(recipe), Ok(built)) => {
                prop_assert_eq!(&built, &recipe);
                assert_prints_faithfully(&recipe);
                assert_places_are_independent(&recipe);
                recipe.warnings();
                let signature = Signature::new(&recipe, Operation::Quantize, Dtype::F32);
                for step in signature.steps() {
                    let stages = Stages::new(&signature, step, &Target::default());
                    prop_assert!(stages.is_ok(), "{step} of {recipe}: {stages:?}");
                }
            }
            (Err(written), Err(built)) => {
                let [written, built] = [written, built].map(|error| error.to_string());
                prop_assert_eq!(written.lines().next(), built.lines().next());
            }
            differing => prop_assert!(false, "{differing:?}"),
        }
    }
}

//! Recipes built from Rust values.

use narrowcast_ir::{
    Codebook, Expr, Extent, Format, FunctionBuilder, LoopBuilder, Overflow, Per, Recipe,
    RecipeError, Rounding, Storage, Tile,
};

use crate::support::recipe;

#[test]
fn each_method_is_the_field_of_its_name() {
    let built = Recipe::builder("r")
        .tile(Tile::new(2, Extent::Whole))
        .format(Format::INT8)
        .rounding(Rounding::Up)
        .overflow(Overflow::Ieee)
        .negative_zero(false)
        .param("epsilon", 1e-8)
        .define("m", 127.0 / Expr::amax().max(Expr::name("epsilon")))
        .global_scale(Format::F32, Expr::name("tensor.amax"))
        .scale(Storage::Input, 1.0 / Expr::name("m"))
        .zero_point(-1.0)
        .element(Expr::x() * Expr::name("m"))
        .residual(
            Codebook::new(&[-1.0, 0.0, 1.0]).unwrap(),
            Expr::x() - Expr::code(),
        )
        .value(Expr::code() * Expr::scale());
    let fields = "tile: [2, *], format: int8, rounding: up, overflow: ieee, negative_zero: false, param epsilon = 1e-8,
        let m = 127 / max(amax, epsilon), global_scale: f32 = tensor.amax, scale: input = 1 / m, zero_point: -1,
        element: x * m, residual: codebook(-1, 0, 1) = x - code, value: code * scale";
    assert_eq!(built.build().unwrap(), recipe(fields));
}

#[test]
fn so_are_those_that_add_work_to_a_cast() {
    let signs = [1, 1, 1, -1, 1, -1, -1, -1, -1, -1, -1, 1, -1, 1, -1, -1];
    let built = Recipe::builder("r")
        .tile(Tile::new(1, 16))
        .format(Format::E2M1)
        .input("up", None, Per::Element)
        .input("gain", Some(Format::F16.into()), Per::Tensor)
        .x(
            Format::F32,
            Expr::call("silu", [Expr::name("input")]) * Expr::name("up"),
        )
        .rotation(&[1; 32])
        .column_rotation(&signs)
        .search("top", [6.0.into(), Expr::name("gain") + 1.0])
        .scale(Format::E4M3, Expr::amax() / Expr::name("top"))
        .output("seen", Some(Storage::Input), Per::Tile, Expr::amax());
    let fields = "tile: [1, 16], format: e2m1, input up per element, input gain: f16 per tensor, x: f32 = silu(input) * up,
        rotation: hadamard(32), column_rotation: hadamard(+++-+------+-+--), search top = [6, gain + 1],
        scale: e4m3 = amax / top, output seen: input per tile = amax";
    assert_eq!(built.build().unwrap(), recipe(fields));
}

#[test]
fn so_are_those_of_scopes_and_functions() {
    let name = Expr::name;
    let total = LoopBuilder::sweep("group")
        .with("sum", 0.0)
        .assign("sum", name("sum") + name("v"));
    let both = FunctionBuilder::new("both", &["group", "v"])
        .run(total)
        .define("half", name("sum") / 2.0);
    let built = Recipe::builder("r")
        .format(Format::UINT1)
        .param("side", 4.0)
        .tile_of("1", "side")
        .outer_tile("block", Tile::new(1, 16))
        .import("ggml", "inverse")
        .function(both, [name("sum"), name("half")])
        .define_all(&["_", "h"], Expr::call("both", [name("block"), Expr::x()]))
        .store(
            "d",
            Format::F16,
            "block",
            Expr::call("inverse", [name("h")]),
        )
        .weighted_search("s", [1.0.into(), name("d")], Expr::x().abs())
        .scale(Format::F32, name("s"));
    let fields = "format: uint1, param side = 4, tile: [1, side], tile block: [1, 16], use ggml::inverse,
        fn both(group, v) { sweep group with sum = 0 { sum = sum + v }, let half = sum / 2, (sum, half) },
        let (_, h) = both(block, x), store d: f16 per block = inverse(h),
        search s = [1, d] weighted by abs(x), scale: f32 = s";
    assert_eq!(built.build().unwrap(), recipe(fields));
}

#[test]
fn expressions_group_as_they_do_in_rust() {
    let x = Expr::x;
    let cases = [
        (
            (x() + 1.0) * (x() - 2.0) / (x() / 3.0),
            "(x + 1) * (x - 2) / (x / 3)",
        ),
        (1.0 - (2.0 + x()) - -(2.0 * x()), "1 - (2 + x) - -(2 * x)"),
        (x() - f32::NEG_INFINITY + f32::NAN, "x - -inf + nan"),
        (
            x().abs().min(1.0).clamp(0.0, x()).rint().pow2_floor(),
            "pow2_floor(rint(clamp(min(abs(x), 1), 0, x)))",
        ),
        (
            x().round_to(Storage::Input).round_to(Format::E4M3),
            "round(round(x, input), e4m3)",
        ),
        (
            Expr::call("round", [x(), Format::BF16.into(), Rounding::Up.into()]),
            "round(x, bf16, up)",
        ),
        (
            ((x().less_than(1.0) | x().at_most(2.0)) & !(x().equals(3.0) & true)).select(1.0, x()),
            "select((x < 1 || x <= 2) && !(x == 3 && true), 1, x)",
        ),
        (
            (x().greater_than(1.0) | x().at_least(2.0)).select(1.0, 2.0),
            "select(x > 1 || x >= 2, 1, 2)",
        ),
    ];
    for (expression, text) in cases {
        let built = Recipe::builder("r")
            .format(Format::E4M3)
            .element(expression)
            .build()
            .unwrap();
        assert_eq!(built, recipe(&format!("format: e4m3, element: {text}")));
    }
}

#[test]
fn a_name_is_never_read_as_recipe_text() {
    let start = || Recipe::builder("r").format(Format::E4M3);
    let builders = [
        Recipe::builder("r { format: e5m2 } //"),
        start().define("a = 1, let b", 2.0),
        start().param("", 2.0),
        start().input("a per tile, input b", None, Per::Tile),
        start().output("a b", None, Per::Tensor, 1.0),
        start().search("s", [1.0.into(), Expr::name("2, 3")]),
        start().element(1.0 + -Expr::name("x + 1").abs()),
        start().tile_of("1", "2], tile b: [1, 4"),
        start().outer_tile("a b", Tile::new(1, 2)),
        start().store("a", Format::F16, "tile = 1 //", 1.0),
        start().import("ggml", "{inverse}"),
        start().define_all(&["a, b"], Expr::x()),
        start().weighted_search("s", [Expr::name("1, 2")], 1.0),
        start().run(LoopBuilder::repeat("i j", [Expr::range(0, 1)])),
        start().run(LoopBuilder::sweep("tile with a = 0")),
        start().run(LoopBuilder::sweep("tile").with("a = 0, b", 0.0)),
        start().run(LoopBuilder::sweep("tile").with("a", Expr::name("0, b = 0"))),
        start()
            .run(LoopBuilder::sweep("tile").run(LoopBuilder::sweep("tile").assign("let a", 0.0))),
        start().function(FunctionBuilder::new("f", &["a, b"]), [Expr::x()]),
        start().function(FunctionBuilder::new("f", &[]), [Expr::name("x, x")]),
        start().element(Expr::call("2 * abs", [Expr::x()])),
    ];
    for builder in builders {
        assert!(matches!(builder.build(), Err(RecipeError::InvalidName(_))));
    }
}

#[test]
fn a_mistake_shows_the_text_that_the_calls_stand_for() {
    let error = Recipe::builder("r")
        .format(Format::E4M3)
        .scale(Format::F32, Expr::x())
        .build()
        .unwrap_err();
    assert!(
        error.to_string().contains("3 |     scale: f32 = x,"),
        "{error}"
    );
}

#[test]
fn a_sign_is_one_or_minus_one() {
    let with = |signs: &[i8]| {
        Recipe::builder("r")
            .format(Format::E4M3)
            .rotation(signs)
            .build()
    };
    assert!(with(&[1, -1].repeat(8)).is_ok());
    assert!(
        with(&[1, 0].repeat(8))
            .unwrap_err()
            .to_string()
            .contains("hadamard(+?+?")
    );
}

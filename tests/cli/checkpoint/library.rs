//! `Conversion`, which programs call in place of the command.

use std::ops::ControlFlow;

use narrowcast::checkpoint::{Container, Conversion};
use narrowcast::{FileError, Recipe};

use super::model::{DOWN, Model};

#[test]
fn a_conversion_writes_what_the_command_writes() {
    let model = Model::llama();
    let sandbox = model.in_sandbox();
    let mut heard = Vec::new();
    let conversion = Conversion::new(sandbox.path("in"), "w4a16")
        .group_size(64)
        .layer("down_proj", Recipe::preset("torchao/nvfp4").unwrap())
        .ignore("layers.1.self_attn")
        .threads(3)
        .progress(|done, total| {
            heard.push((done, total));
            ControlFlow::Continue(())
        });
    let plan = conversion.plan(sandbox.path("out")).unwrap();
    assert_eq!(sandbox.listing(""), ["in"]);
    assert_eq!(conversion.run(sandbox.path("out")).unwrap(), plan);

    let flags = "w4a16 --group-size 64 --layer down_proj=torchao/nvfp4 --ignore layers.1.self_attn";
    let expected = model.convert(&Vec::from_iter(flags.split(' ')));
    assert_eq!(Model::load(&sandbox, "out"), expected);
    assert_eq!(plan.container, Container::CompressedTensors);
    assert_eq!(plan.quantized[0].format, "W4A16 in groups of 64");
    assert_eq!(plan.quantized[1].layers[0], DOWN);
    assert!(heard.is_sorted());
    assert!(matches!(heard[..], [_, .., (done, total)] if done == total));
}

#[test]
fn a_stopped_conversion_leaves_nothing() {
    let sandbox = Model::llama().in_sandbox();
    let mut calls = 0;
    let conversion = Conversion::new(sandbox.path("in"), "fp8").progress(|_, _| {
        calls += 1;
        ControlFlow::Break(())
    });
    let result = conversion.run(sandbox.path("out"));
    assert!(matches!(result, Err(FileError::Interrupted)), "{result:?}");
    assert_eq!(calls, 1);
    assert_eq!(sandbox.listing(""), ["in"]);
}

#[test]
fn wrong_choices_are_typed_errors() {
    let sandbox = Model::llama().in_sandbox();
    let with = |recipe| Conversion::new(sandbox.path("in"), recipe);
    let error = |conversion: Conversion| conversion.run(sandbox.path("out")).unwrap_err();
    assert!(matches!(error(with("nvfp5")), FileError::Recipe(_)));
    for conversion in [
        with("w4a16").group_size(0),
        with("fp8").ignore("re:("),
        with("fp8").threads(usize::MAX),
    ] {
        assert!(matches!(error(conversion), FileError::Choice(_)));
    }
    assert_eq!(sandbox.listing(""), ["in"]);
}

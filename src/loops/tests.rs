use super::*;

fn build<'b>(
    b: &'b Builder,
    params: &[Type],
    write: impl FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
) -> Result<String, String> {
    let function = b.function("f".into(), Linkage::Local, params, write);
    function
        .map(|function| function.to_string())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(cause: &str, write: impl for<'b> FnOnce(&'b Builder, Value<'b>, Value<'b>)) {
    let b = Builder::default();
    let outcome = build(&b, &[POINTER, I64], |params| {
        write(&b, params[0], params[1]);
        Vec::new()
    });
    let message = outcome.unwrap_err();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn loops_and_guards_print_as_nested_regions() {
    let b = Builder::default();
    let text = build(&b, &[POINTER, I64], |params| {
        b.range(0, params[1], 16).fold(&[b.word(0)], |offset, sum| {
            let address = params[0] + offset;
            let bytes = address.load(I8.by(16));
            let fast = || {
                b.bail(&[bytes & 0x80]);
                vec![bytes + 1]
            };
            address.store(b.guarded(fast, || vec![bytes])[0]);
            vec![sum[0] + offset]
        })
    });
    insta::assert_snapshot!(text.unwrap());
}

#[test]
fn constants_are_folded_and_unused_values_dropped() {
    let b = Builder::default();
    let text = build(&b, &[POINTER, I64], |params| {
        let _unused = params[0].load(I64) * params[1];
        b.when(b.word(0), || params[0].store(1));
        params[0].store(params[1] * (b.word(2) + 3) + 0);
        Vec::new()
    });
    insta::assert_snapshot!(text.unwrap());
}

#[test]
fn operands_of_the_wrong_type_are_refused() {
    assert_refused("add v1, v2` does not take i64, i32", |b, address, count| {
        address.store(b.op(Op::Binary(Binary::Add), &[count, address.load(I32)], I64));
    });
    assert_refused("does not take i64, i64", |b, _, count| {
        b.effect(Op::Store { alignment: 8 }, &[count, count]);
    });
    assert_refused("does not take i8x16, i8x16", |b, address, _| {
        let bytes = address.load(I8.by(16));
        address.store(b.op(Op::Shuffle([0, 32].into()), &[bytes, bytes], I8.by(2)));
    });
}

#[test]
fn regions_must_yield_what_their_instruction_gives() {
    assert_refused("does not take", |b, address, count| {
        address.store(b.branch(count, || vec![count], || vec![address])[0]);
    });
    assert_refused("does not take", |b, address, count| {
        address.store(b.range(0, count, 1).fold(&[count], |_, _| vec![address])[0]);
    });
}

#[test]
fn a_value_cannot_leave_its_region() {
    assert_refused("where it is used", |b, address, count| {
        let mut leaked = count;
        b.range(0, count, 1).each(|index| leaked = index);
        address.store(leaked);
    });
}

#[test]
fn operations_are_refused_out_of_their_place() {
    assert_refused("`barrier` is out of place", |b, _, _| b.barrier());
    assert_refused("`bail v1` is out of place", |b, _, count| b.bail(&[count]));
    assert_refused("`bail v1` is out of place", |b, _, count| {
        let cold = || {
            b.bail(&[count]);
            Vec::new()
        };
        b.guarded(Vec::new, cold);
    });
}

//! Translates a kernel's [`Routine`]s to MLIR.

use std::collections::HashMap;

use super::call::POINTER;
use super::float_mode;
use crate::backend::float_mode::Exchange;
use crate::backend::mlir::text::{Builder, F32, I8, I32, I64, Type, Value, list, types};
use crate::backend::routine::{Binary, Inst, Kind, Register, Routine};

fn type_of(kind: Kind) -> Type {
    match kind {
        Kind::Pointer => POINTER,
        Kind::Int => I32,
        Kind::Word => I64,
    }
}

/// A word's low bytes, or a vector.
fn type_of_size(bytes: usize) -> Type {
    if bytes <= 8 { Type::int(8 * bytes) } else { I8.by(bytes) }
}

/// `head` is the function's linkage and symbol. Only a C function needs the `exchange`.
pub(super) fn write(
    b: &mut Builder,
    routine: &Routine,
    head: &str,
    attributes: &str,
    exchange: Option<&Exchange>,
) {
    let name = &routine.name;
    if routine.body.iter().any(|inst| matches!(inst, Inst::Recall)) {
        b.line(format_args!("llvm.mlir.global internal @{name}.memory(0 : i64) {{alignment = 8}} : i64"));
    }
    if routine.body.iter().any(|inst| matches!(inst, Inst::AuxiliaryValue(_))) {
        b.line("llvm.func @getauxval(i64) -> i64");
    }
    let params: Vec<Value> = routine.params.iter().map(|&kind| b.fresh(type_of(kind))).collect();
    let declared = declared(&params);
    // RISC-V's callers count on an `int` coming back with its sign extended.
    let result = routine
        .result
        .map_or("", |kind| if kind == Kind::Int { " -> (i32 {llvm.signext})" } else { " -> i64" });
    b.region(
        format_args!("llvm.func {head}({declared}){result} attributes {{{attributes}no_unwind}}"),
        |b| {
            body(b, routine, &params, exchange);
        },
    );
}

fn declared(params: &[Value]) -> String {
    list(params.iter().map(|param| format!("{param}: {}", param.ty)))
}

fn body(b: &mut Builder, routine: &Routine, params: &[Value], exchange: Option<&Exchange>) {
    let (mut values, mut ends, mut loops) = (HashMap::new(), Vec::new(), Vec::new());
    let frames: Vec<Value> = routine.frames.iter().map(|&bytes| b.allocate(bytes)).collect();
    for (position, inst) in routine.body.iter().enumerate() {
        let value = |operand: usize| -> Value { values[&operand] };
        let pointer = |b: &mut Builder, address: usize, offset: usize| {
            let start = b.convert("llvm.inttoptr", value(address), POINTER);
            b.offset(start, offset)
        };
        let jump = |b: &mut Builder, head: usize, carried: &[usize]| {
            let carried: Vec<Value> = carried.iter().map(|&operand| value(operand)).collect();
            b.line(format_args!("llvm.br ^head{head}({} : {})", list(&carried), types(&carried)));
        };
        let memory = |b: &mut Builder| {
            b.op(POINTER, format_args!("llvm.mlir.addressof @{}.memory : {POINTER}", routine.name))
        };
        let result = match *inst {
            Inst::Param(index) => Some(params[index]),
            Inst::Number(number) => Some(b.number(I64, number)),
            Inst::Frame(number) => Some(frames[number]),
            Inst::Binary(op, left, right) => Some(binary(b, op, value(left), value(right))),
            Inst::Select(condition, if_set, if_zero) => {
                let is_set = b.compare("ne", value(condition), 0);
                Some(b.select(is_set, value(if_set), value(if_zero)))
            }
            Inst::Load { bytes, address, offset } => {
                let from = pointer(b, address, offset);
                let loaded = b.load(type_of_size(bytes), from, 1);
                Some(if bytes <= 8 { b.unsigned(loaded, I64) } else { loaded })
            }
            Inst::Store { value: stored, bytes, address, offset } => {
                let (stored, to) =
                    (b.unsigned(value(stored), type_of_size(bytes)), pointer(b, address, offset));
                b.store(stored, to, 1);
                None
            }
            Inst::Zeros(bytes) => Some(b.number(I8.by(bytes), 0)),
            Inst::Shuffle { vectors, lane_bytes, ref positions } => {
                let [first, second] = vectors.map(|vector| b.cast(value(vector), Type::int(8 * lane_bytes)));
                Some(b.shuffle(first, second, positions.iter().copied()))
            }
            Inst::AddFloats(left, right) => {
                let [left, right] = [left, right].map(|vector| b.cast(value(vector), F32));
                Some(b.binary("arith.addf", left, right))
            }
            Inst::Phase(ref name, [args, begin, end]) => {
                let (args, begin, end) = (pointer(b, args, 0), value(begin), value(end));
                b.line(format_args!(
                    "llvm.call @{name}({args}, {begin}, {end}) : ({POINTER}, i64, i64) -> ()"
                ));
                None
            }
            Inst::Call(ref name) => Some(b.op(I32, format_args!("llvm.call @{name}() : () -> i32"))),
            Inst::Recall => {
                let from = memory(b);
                Some(b.op(
                    I64,
                    format_args!("llvm.load {from} atomic monotonic {{alignment = 8}} : {POINTER} -> i64"),
                ))
            }
            Inst::Remember(word) => {
                let (word, to) = (value(word), memory(b));
                b.line(format_args!(
                    "llvm.store {word}, {to} atomic monotonic {{alignment = 8}} : i64, {POINTER}"
                ));
                None
            }
            Inst::Swap { address, value: word } => {
                let at = pointer(b, address, 0);
                Some(b.op(
                    I64,
                    format_args!("llvm.atomicrmw xchg {at}, {} acq_rel : {POINTER}, i64", value(word)),
                ))
            }
            Inst::Cpuid(leaf, register) => Some(x86_instruction(b, "cpuid", [leaf, 0], register)),
            Inst::SavedState => Some(x86_instruction(b, "xgetbv", [0, 0], Register::Eax)),
            Inst::ExchangeFloatMode(mode) => {
                Some(float_mode::write(b, exchange.expect("no phase changes the mode"), value(mode)))
            }
            Inst::AuxiliaryValue(key) => {
                Some(b.op(I64, format_args!("llvm.call @getauxval({}) : (i64) -> i64", value(key))))
            }
            Inst::If(condition) => {
                let is_set = b.compare("ne", value(condition), 0);
                b.line(format_args!("llvm.cond_br {is_set}, ^then{position}, ^end{position}"));
                b.line(format_args!("^then{position}:"));
                ends.push(position);
                None
            }
            Inst::End => {
                let start = ends.pop().expect("an `End` has its `If`");
                if !matches!(routine.body[position - 1], Inst::Return(_)) {
                    b.line(format_args!("llvm.br ^end{start}"));
                }
                b.line(format_args!("^end{start}:"));
                None
            }
            Inst::Loop(ref carried) => {
                jump(b, position, carried);
                let params: Vec<Value> = carried.iter().map(|&first| b.fresh(value(first).ty)).collect();
                b.line(format_args!("^head{position}({}):", declared(&params)));
                loops.push((position, params));
                None
            }
            Inst::Carried(number) => Some(loops[loops.len() - 1].1[number]),
            Inst::While(condition) => {
                let (is_set, head) = (b.compare("ne", value(condition), 0), loops[loops.len() - 1].0);
                b.line(format_args!("llvm.cond_br {is_set}, ^inside{head}, ^exit{head}"));
                b.line(format_args!("^inside{head}:"));
                None
            }
            Inst::Next(ref carried) => {
                let (head, _) = loops.pop().expect("a `Next` has its `Loop`");
                jump(b, head, carried);
                b.line(format_args!("^exit{head}:"));
                None
            }
            Inst::Return(word) => {
                let result = routine.result.map(|kind| b.signed(value(word), type_of(kind)));
                b.line(
                    result.map_or("llvm.return".into(), |result| {
                        format!("llvm.return {result} : {}", result.ty)
                    }),
                );
                None
            }
        };
        let as_word = |result: Value| match result.ty {
            POINTER => b.convert("llvm.ptrtoint", result, I64),
            I32 => b.signed(result, I64),
            ty if ty.lanes > 1 => b.cast(result, I8),
            _ => b.unsigned(result, I64),
        };
        values.extend(result.map(as_word).map(|word| (position, word)));
    }
}

fn binary(b: &mut Builder, op: Binary, left: Value, right: Value) -> Value {
    match op {
        Binary::Add => b.add(left, right),
        Binary::Sub => b.sub(left, right),
        Binary::Mul => b.mul(left, right),
        Binary::Div => b.div(left, right),
        Binary::And => b.and(left, right),
        Binary::Or => b.or(left, right),
        Binary::ShiftLeft => b.shl(left, right),
        Binary::ShiftRight => b.ushr(left, right),
        Binary::Equal => b.compare("eq", left, right),
        Binary::Unequal => b.compare("ne", left, right),
        Binary::Less => b.compare("ult", left, right),
    }
}

/// Runs an instruction that reads `eax` and `ecx`, and may write `eax` to `edx`.
fn x86_instruction(b: &mut Builder, name: &str, inputs: [u32; 2], register: Register) -> Value {
    const RESULTS: &str = "!llvm.struct<(i32, i32, i32, i32)>";
    const REGISTERS: &str = "={ax},={bx},={cx},={dx},0,2";
    let inputs = list(inputs.map(|input| b.number(I32, input)));
    let call = format!("llvm.inline_asm has_side_effects \"{name}\", \"{REGISTERS}\" {inputs}");
    // The builder has no type for a struct, and only this value's name is used.
    let results = b.op(I32, format_args!("{call} : (i32, i32) -> {RESULTS}"));
    let result = b.op(I32, format_args!("llvm.extractvalue {results}[{}] : {RESULTS}", register as usize));
    b.unsigned(result, I64)
}

//! Translates a kernel's [`Routine`]s to CLIF.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, I8X16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, AtomicRmwOp, Endianness, Function, GlobalValueData, InstBuilder, MemFlagsData, Signature,
    StackSlotData, StackSlotKind, Type, UserFuncName, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module};

use super::emitter::{VECTOR, block_args};
use super::{define_exchange, failed};
use crate::Result;
use crate::backend::routine::{Binary, Inst, Kind, Register, Routine};

fn type_of(kind: Kind) -> Type {
    if kind == Kind::Int { I32 } else { I64 }
}

fn type_of_size(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).filter(|_| bytes < VECTOR).unwrap_or(I8X16)
}

pub(super) fn signature(module: &dyn Module, params: &[Kind], result: Option<Kind>) -> Signature {
    let param = |&kind: &Kind| AbiParam::new(type_of(kind));
    // RISC-V's callers count on an `int` coming back with its sign extended.
    let result = result.map(|kind| if kind == Kind::Int { param(&kind).sext() } else { param(&kind) });
    Signature {
        params: params.iter().map(param).collect(),
        returns: result.into_iter().collect(),
        ..module.make_signature()
    }
}

/// `callees` has the phases and the routines by name.
pub(super) fn translate(
    module: &mut dyn Module,
    routine: &Routine,
    callees: &HashMap<String, FuncId>,
) -> Result<Function> {
    let signature = signature(module, routine.params, routine.result);
    let mut function = Function::with_name_signature(UserFuncName::testcase(&routine.name), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut function, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);

    let slot = |&bytes: &usize| {
        b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes as u32, 4))
    };
    let frames: Vec<_> = routine.frames.iter().map(slot).collect();
    let (mut values, mut ends, mut loops, mut memory) = (HashMap::new(), Vec::new(), Vec::new(), None);
    let mut exchange = None;
    for (position, inst) in routine.body.iter().enumerate() {
        let value = |operand: usize| -> Value { values[&operand] };
        let all = |operands: &[usize]| operands.iter().map(|&operand| value(operand)).collect::<Vec<_>>();
        let flags = MemFlagsData::new().with_notrap();
        let result = match *inst {
            Inst::Param(index) => Some(b.block_params(entry)[index]),
            Inst::Number(number) => Some(b.ins().iconst(I64, number as i64)),
            Inst::Frame(number) => Some(b.ins().stack_addr(I64, frames[number], 0)),
            Inst::Binary(op, left, right) => Some(binary(&mut b, op, value(left), value(right))),
            Inst::Select(condition, if_set, if_zero) => {
                Some(b.ins().select(value(condition), value(if_set), value(if_zero)))
            }
            Inst::Load { bytes, address, offset } => Some(match bytes {
                4 => b.ins().uload32(flags, value(address), offset as i32),
                _ => b.ins().load(type_of_size(bytes), flags, value(address), offset as i32),
            }),
            Inst::Store { value: stored, bytes, address, offset } => {
                let stored = narrowed(&mut b, value(stored), type_of_size(bytes));
                b.ins().store(flags, stored, value(address), offset as i32);
                None
            }
            Inst::Zeros(bytes) => {
                let zeros = b.func.dfg.constants.insert(vec![0; bytes].into());
                Some(b.ins().vconst(I8X16, zeros))
            }
            Inst::Shuffle { vectors: [first, second], lane_bytes, ref positions } => {
                let bytes = positions.iter().flat_map(|lane| lane * lane_bytes..(lane + 1) * lane_bytes);
                let mask = b.func.dfg.immediates.push(bytes.map(|byte| byte as u8).collect());
                Some(b.ins().shuffle(value(first), value(second), mask))
            }
            Inst::AddFloats(left, right) => {
                let little = MemFlagsData::new().with_endianness(Endianness::Little);
                let [left, right] = [left, right].map(|vector| b.ins().bitcast(F32X4, little, value(vector)));
                let sum = b.ins().fadd(left, right);
                Some(b.ins().bitcast(I8X16, little, sum))
            }
            Inst::Phase(ref name, operands) => call(module, &mut b, callees[name], &operands.map(value)),
            Inst::Call(ref name) => call(module, &mut b, callees[name], &[]),
            Inst::Recall => {
                let address = remembered(module, &mut b, &mut memory)?;
                Some(b.ins().atomic_load(I64, flags, address))
            }
            Inst::Remember(word) => {
                let address = remembered(module, &mut b, &mut memory)?;
                b.ins().atomic_store(flags, value(word), address);
                None
            }
            Inst::Swap { address, value: word } => {
                Some(b.ins().atomic_rmw(I64, flags, AtomicRmwOp::Xchg, value(address), value(word)))
            }
            Inst::Cpuid(leaf, register) => machine_code(module, &mut b, &cpuid(leaf, register))?,
            Inst::SavedState => machine_code(module, &mut b, &XGETBV)?,
            Inst::ExchangeFloatMode(mode) => {
                let callee = exchange.map_or_else(|| define_exchange(module), Ok)?;
                exchange = Some(callee);
                call(module, &mut b, callee, &[value(mode)])
            }
            Inst::AuxiliaryValue(key) => {
                let signature = self::signature(module, &[Kind::Word], Some(Kind::Word));
                let callee =
                    module.declare_function("getauxval", Linkage::Import, &signature).map_err(failed)?;
                call(module, &mut b, callee, &[value(key)])
            }
            Inst::If(condition) => {
                let (inside, end) = (b.create_block(), b.create_block());
                b.ins().brif(value(condition), inside, &[], end, &[]);
                b.switch_to_block(inside);
                ends.push(end);
                None
            }
            Inst::End => {
                let end = ends.pop().expect("an `End` has its `If`");
                if !matches!(routine.body[position - 1], Inst::Return(_)) {
                    b.ins().jump(end, &[]);
                }
                b.switch_to_block(end);
                None
            }
            Inst::Loop(ref carried) => {
                let (head, carried) = (b.create_block(), all(carried));
                for &first in &carried {
                    b.append_block_param(head, b.func.dfg.value_type(first));
                }
                b.ins().jump(head, &block_args(&carried));
                b.switch_to_block(head);
                loops.push((head, b.create_block()));
                None
            }
            Inst::Carried(number) => Some(b.block_params(loops[loops.len() - 1].0)[number]),
            Inst::While(condition) => {
                let inside = b.create_block();
                b.ins().brif(value(condition), inside, &[], loops[loops.len() - 1].1, &[]);
                b.switch_to_block(inside);
                None
            }
            Inst::Next(ref carried) => {
                let (head, exit) = loops.pop().expect("a `Next` has its `Loop`");
                b.ins().jump(head, &block_args(&all(carried)));
                b.switch_to_block(exit);
                None
            }
            Inst::Return(word) => {
                let result = routine.result.map(|kind| narrowed(&mut b, value(word), type_of(kind)));
                b.ins().return_(result.as_slice());
                None
            }
        };
        values.extend(result.map(|result| (position, widened(&mut b, result))));
    }
    b.seal_all_blocks();
    b.finalize(module.isa().frontend_config());
    Ok(function)
}

fn binary(b: &mut FunctionBuilder, op: Binary, left: Value, right: Value) -> Value {
    match op {
        Binary::Add => b.ins().iadd(left, right),
        Binary::Sub => b.ins().isub(left, right),
        Binary::Mul => b.ins().imul(left, right),
        Binary::Div => b.ins().udiv(left, right),
        Binary::And => b.ins().band(left, right),
        Binary::Or => b.ins().bor(left, right),
        Binary::ShiftLeft => b.ins().ishl(left, right),
        Binary::ShiftRight => b.ins().ushr(left, right),
        Binary::Equal => b.ins().icmp(IntCC::Equal, left, right),
        Binary::Unequal => b.ins().icmp(IntCC::NotEqual, left, right),
        Binary::Less => b.ins().icmp(IntCC::UnsignedLessThan, left, right),
    }
}

fn widened(b: &mut FunctionBuilder, value: Value) -> Value {
    match b.func.dfg.value_type(value) {
        I64 | I8X16 => value,
        I32 => b.ins().sextend(I64, value),
        _ => b.ins().uextend(I64, value),
    }
}

fn narrowed(b: &mut FunctionBuilder, word: Value, ty: Type) -> Value {
    if ty.bits() >= 64 { word } else { b.ins().ireduce(ty, word) }
}

/// Whether a 32-bit distance reaches from any of the module's symbols to any other. A JIT, whose code is never
/// position-independent, maps each wherever there is room.
fn is_compact(module: &dyn Module) -> bool {
    module.isa().flags().is_pic()
}

pub(crate) fn call(
    module: &mut dyn Module,
    b: &mut FunctionBuilder,
    callee: FuncId,
    args: &[Value],
) -> Option<Value> {
    let callee = module.declare_func_in_func(callee, b.func);
    b.func.dfg.ext_funcs[callee].colocated &= is_compact(module);
    let call = b.ins().call(callee, args);
    b.inst_results(call).first().copied()
}

/// The address of the routine's lasting word, which is made at its first use.
fn remembered(module: &mut dyn Module, b: &mut FunctionBuilder, word: &mut Option<DataId>) -> Result<Value> {
    let id = match *word {
        Some(id) => id,
        None => {
            let (id, mut data) =
                (module.declare_anonymous_data(true, false).map_err(failed)?, DataDescription::new());
            data.define_zeroinit(8);
            data.set_align(8);
            module.define_data(id, &data).map_err(failed)?;
            *word.insert(id)
        }
    };
    let symbol = module.declare_data_in_func(id, b.func);
    if let GlobalValueData::Symbol { colocated, .. } = &mut b.func.global_values[symbol] {
        *colocated &= is_compact(module);
    }
    Ok(b.ins().symbol_value(I64, symbol))
}

/// Calls instructions that CLIF lacks. They take nothing and leave a word in `rax`, and so suit every convention.
fn machine_code(module: &mut dyn Module, b: &mut FunctionBuilder, code: &[u8]) -> Result<Option<Value>> {
    let signature = signature(module, &[], Some(Kind::Word));
    let id = define_code(module, &signature, code)?;
    Ok(call(module, b, id, &[]))
}

/// Defines a function without a name from its machine code.
pub(super) fn define_code(module: &mut dyn Module, signature: &Signature, code: &[u8]) -> Result<FuncId> {
    let id = module.declare_anonymous_function(signature).map_err(failed)?;
    module.define_function_bytes(id, 16, code, &[]).map_err(failed)?;
    Ok(id)
}

/// `xor ecx, ecx; xgetbv; ret`
const XGETBV: [u8; 6] = [0x31, 0xc9, 0x0f, 0x01, 0xd0, 0xc3];

/// `push rbx; mov eax, LEAF; xor ecx, ecx; cpuid; mov eax, REGISTER; pop rbx; ret`
fn cpuid(leaf: u32, register: Register) -> Vec<u8> {
    let from_register = match register {
        Register::Eax => 0xc0,
        Register::Ebx => 0xd8,
        Register::Ecx => 0xc8,
    };
    [&[0x53, 0xb8][..], &leaf.to_le_bytes(), &[0x31, 0xc9, 0x0f, 0xa2, 0x89, from_register, 0x5b, 0xc3]]
        .concat()
}

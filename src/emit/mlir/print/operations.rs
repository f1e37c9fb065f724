//! Prints the operations that map directly to MLIR's.

use super::{MlirType, Printer, SsaName, typed, types};
use crate::chip::Vendor;
use crate::emit::mlir::cpu::Instructions;
use crate::emit::mlir::select::Isa;
use crate::loops::{Binary, CpuidRegister, I32, I64, Inst, Op, Operand, list};

impl Printer<'_> {
    pub(super) fn operation(&mut self, inst: &Inst) {
        let result = self.names(&inst.results).pop();
        let is_lanewise = match &inst.op {
            Op::Binary(_) | Op::Compare(_) | Op::Select => true,
            Op::Native(name) => name.starts_with("arith."),
            _ => false,
        };
        let lanes = inst
            .args
            .iter()
            .map(|arg| arg.ty.lanes)
            .max()
            .filter(|_| is_lanewise)
            .unwrap_or(1);
        let args: Vec<SsaName> = inst
            .args
            .iter()
            .map(|&arg| self.broadcast(arg, lanes))
            .collect();
        match (result, &inst.op) {
            // Stack slots are allocated in the function's first block.
            (_, Op::Stack(_)) => {}
            (Some(result), op) => {
                let operation = self.with_result(op, &args, result.ty);
                match op {
                    Op::WarpShuffle { .. } => self.line(format_args!(
                        "{result}, %valid{} = {operation}",
                        result.number
                    )),
                    _ => self.line(format_args!("{result} = {operation}")),
                }
            }
            (None, op) => {
                let operation = self.without_result(op, &args);
                self.line(operation);
            }
        }
    }

    /// An operand's name, with a scalar repeated to `lanes` lanes.
    fn broadcast(&mut self, operand: Operand, lanes: usize) -> SsaName {
        let ty = operand.ty.by(lanes.max(operand.ty.lanes));
        if operand.constant().is_some() || ty == operand.ty {
            return self.name(Operand { ty, ..operand });
        }
        let scalar = self.name(operand);
        self.temporary(
            ty,
            format_args!(
                "vector.broadcast {scalar} : {} to {}",
                scalar.ty,
                MlirType::from(ty)
            ),
        )
    }

    fn with_result(&mut self, op: &Op, args: &[SsaName], ty: MlirType) -> String {
        let name = &self.function.name;
        let convert = |operation: &str| format!("{operation} {} : {} to {ty}", args[0], args[0].ty);
        let call = |head: &str| format!("{head}({}) : ({}) -> {ty}", list(args), types(args));
        match (op, args) {
            (Op::Vector(lanes), []) => format!("arith.constant dense<[{}]> : {ty}", list(lanes)),
            (Op::Undefined, []) => format!("llvm.mlir.undef : {ty}"),
            (Op::Binary(Binary::Add), [base, bytes]) if ty.ty.is_pointer() => {
                format!(
                    "llvm.getelementptr {base}[{bytes}] : ({ty}, {}) -> {ty}, i8",
                    bytes.ty
                )
            }
            (&Op::Binary(op), [x, y]) => format!("arith.{} {x}, {y} : {ty}", binary(op)),
            (Op::Compare(comparison), [x, y]) => {
                format!("arith.cmpi {comparison}, {x}, {y} : {}", x.ty)
            }
            (Op::Select, [condition, x, y]) if ty.ty.is_pointer() => {
                format!("llvm.select {condition}, {x}, {y} : i1, {ty}")
            }
            (Op::Select, [condition, x, y]) => {
                format!(
                    "arith.select {condition}, {x}, {y} : {}, {ty}",
                    condition.ty
                )
            }
            (Op::Resize { .. }, [x]) if ty.ty.bits() < x.ty.ty.bits() => convert("arith.trunci"),
            (&Op::Resize { is_signed }, _) => convert(if is_signed {
                "arith.extsi"
            } else {
                "arith.extui"
            }),
            (Op::Bitcast, _) if ty.ty.is_pointer() => convert("llvm.inttoptr"),
            (Op::Bitcast, [x]) if x.ty.ty.is_pointer() => convert("llvm.ptrtoint"),
            (Op::Bitcast, _) => convert("llvm.bitcast"),
            (Op::LeadingZeros, [x]) => {
                format!("\"llvm.intr.ctlz\"({x}) <{{is_zero_poison = false}}> : ({ty}) -> {ty}")
            }
            (Op::Splat, _) => convert("vector.broadcast"),
            (Op::FromLanes, _) => format!("vector.from_elements {} : {ty}", list(args)),
            (Op::Shuffle(positions), [x, y]) => match positions[..] {
                [only] => {
                    let lanes = x.ty.ty.lanes;
                    format!(
                        "vector.extract {}[{}] : {ty} from {}",
                        args[only / lanes],
                        only % lanes,
                        x.ty
                    )
                }
                _ => format!(
                    "llvm.shufflevector {x}, {y} [{}] : {}",
                    list(positions),
                    x.ty
                ),
            },
            (Op::ReduceMax, [x]) => format!("vector.reduction <maxsi>, {x} : {} into {ty}", x.ty),

            (Op::Static, []) => format!("llvm.mlir.addressof @{name}.memory : {ty}"),
            (Op::Load { alignment }, [from]) => {
                format!(
                    "llvm.load {from} {{alignment = {alignment}}} : {} -> {ty}",
                    from.ty
                )
            }
            (Op::AtomicLoad, [from]) => {
                format!("llvm.load {from} atomic monotonic {{alignment = 8}} : !llvm.ptr -> i64")
            }
            (Op::AtomicSwap, [at, word]) => {
                format!("llvm.atomicrmw xchg {at}, {word} acq_rel : !llvm.ptr, i64")
            }
            (Op::Call(callee), _) => call(&format!("llvm.call @{callee}")),

            (&Op::Cpuid(leaf, register), []) => self.x86_query("cpuid", leaf, register),
            (Op::SavedState, []) => self.x86_query("xgetbv", 0, CpuidRegister::Eax),
            (Op::AuxiliaryValue, _) => call("llvm.call @getauxval"),
            (Op::ExchangeFloatMode, [mode]) => {
                let exchange = self
                    .exchange
                    .expect("code that changes the mode is printed with an exchange");
                // The memory clobber keeps loads and stores from moving across it.
                let constraints = [&["=&r", "r", "~{memory}"], exchange.clobbers]
                    .concat()
                    .join(",");
                let assembly = exchange.assembly.join(r"\0A");
                format!(
                    r#"llvm.inline_asm has_side_effects "{assembly}", "{constraints}" {mode} : (i64) -> i64"#
                )
            }

            (Op::ThreadIndex, []) => self.gpu_index("thread_id x"),
            (&Op::BlockIndex(axis), []) => {
                self.gpu_index(["block_id x", "block_id y", "block_id z"][axis])
            }
            (Op::SharedMemory, []) => format!("llvm.mlir.addressof @{name}_shared : {ty}"),
            (&Op::WarpShuffle { is_relative }, [word, lane])
                if let Isa::Gpu(chip) = self.selector.isa =>
            {
                let warp = self.temporary(
                    I32,
                    format_args!("arith.constant {} : i32", chip.capabilities().warp),
                );
                format!(
                    "gpu.shuffle {} {word}, {lane}, {warp} : i32",
                    if is_relative { "xor" } else { "idx" }
                )
            }

            (Op::Native(native), _) if native.starts_with("llvm.intr.") => call(native),
            (Op::Native(native), _) if native.starts_with("llvm.") => {
                call(&format!("llvm.call_intrinsic \"{native}\""))
            }
            (Op::Native(native), [x, y]) if native.starts_with("arith.cmpf") => {
                format!("{native}, {x}, {y} : {}", x.ty)
            }
            (Op::Native(native), [x]) if x.ty.ty != ty.ty => convert(native),
            (Op::Native(native), _) => format!("{native} {} : {ty}", list(args)),
            _ => unreachable!("the verifier lets no such `{op}` pass"),
        }
    }

    fn without_result(&mut self, op: &Op, args: &[SsaName]) -> String {
        match (op, args, self.selector.isa) {
            // In a loop program a pointer fills 8 bytes, which may be read back as an `i64`.
            (Op::Store { .. }, &[to, value], Isa::Cpu(Instructions::Simd128))
                if value.ty.ty.is_pointer() =>
            {
                let word = self.with_result(&Op::Bitcast, &[value], I64.into());
                let word = self.temporary(I64, word);
                self.without_result(op, &[to, word])
            }
            (Op::Store { alignment }, [to, value], _) => {
                format!(
                    "llvm.store {value}, {to} {{alignment = {alignment}}} : {}, {}",
                    value.ty, to.ty
                )
            }
            // `volatile` keeps the stores in order, so that each line leaves for memory as soon as
            // it can.
            (Op::Stream, [to, value], _) => {
                let size = value.ty.ty.bytes();
                format!(
                    "llvm.store volatile {value}, {to} {{alignment = {size}, nontemporal}} : {}, !llvm.ptr",
                    value.ty
                )
            }
            (Op::Fence, [], Isa::Cpu(instructions)) if instructions.are_x86() => {
                r#"llvm.call_intrinsic "llvm.x86.sse.sfence"() : () -> ()"#.into()
            }
            (Op::Fence, [], _) => "llvm.fence seq_cst".into(),
            (Op::Prefetch, [at], _) => format!(
                "\"llvm.intr.prefetch\"({at}) <{{rw = 0 : i32, hint = 3 : i32, cache = 1 : i32}}> : (!llvm.ptr) -> ()"
            ),
            (Op::Call(callee), ..) => {
                format!(
                    "llvm.call @{callee}({}) : ({}) -> ()",
                    list(args),
                    types(args)
                )
            }
            (Op::Return, _, Isa::Cpu(_)) => format!("llvm.return {}", typed(args)),
            (Op::Return, [], Isa::Gpu(_)) => "gpu.return".into(),
            (Op::Barrier, [], _) => "gpu.barrier".into(),
            (Op::AtomicMax, [at, value], Isa::Gpu(chip)) => {
                let scope = if chip.vendor() == Vendor::Nvidia {
                    "device"
                } else {
                    "agent"
                };
                let unused = self.fresh_number();
                format!(
                    "%{unused} = llvm.atomicrmw umax {at}, {value} syncscope(\"{scope}\") monotonic : {}, i64",
                    at.ty
                )
            }
            _ => unreachable!("the verifier lets no such `{op}` pass"),
        }
    }

    fn gpu_index(&mut self, which: &str) -> String {
        let index = self.temporary(I64, format_args!("gpu.{which}"));
        format!("arith.index_castui {index} : index to i32")
    }

    /// Runs an x86 instruction that reads `eax` and a zero in `ecx`, and may write `eax` to `edx`.
    fn x86_query(&mut self, instruction: &str, eax: u32, register: CpuidRegister) -> String {
        const RESULTS: &str = "!llvm.struct<(i32, i32, i32, i32)>";
        let inputs = list(
            [eax as i32, 0]
                .map(|input| self.temporary(I32, format_args!("arith.constant {input} : i32"))),
        );
        let assembly = format!(
            "llvm.inline_asm has_side_effects \"{instruction}\", \"={{ax}},={{bx}},={{cx}},={{dx}},0,2\""
        );
        let results = self.temporary(
            I32,
            format_args!("{assembly} {inputs} : (i32, i32) -> {RESULTS}"),
        );
        let result = self.temporary(
            I32,
            format_args!(
                "llvm.extractvalue {results}[{}] : {RESULTS}",
                register as usize
            ),
        );
        format!("arith.extui {result} : i32 to i64")
    }
}

fn binary(op: Binary) -> &'static str {
    match op {
        Binary::Add => "addi",
        Binary::Sub => "subi",
        Binary::Mul => "muli",
        Binary::Div => "divui",
        Binary::Rem => "remui",
        Binary::And => "andi",
        Binary::Or => "ori",
        Binary::Xor => "xori",
        Binary::ShiftLeft => "shli",
        Binary::ShiftRight => "shrui",
        Binary::ShiftRightSigned => "shrsi",
        Binary::Min => "minui",
        Binary::Max => "maxui",
        Binary::MinSigned => "minsi",
        Binary::MaxSigned => "maxsi",
    }
}

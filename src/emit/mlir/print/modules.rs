//! Whole modules for CPUs and GPUs, and fragments for a caller's block.

use target_lexicon::OperatingSystem;

use super::{MlirType, Printer, SsaName, declared, typed, types};
use crate::Chip;
use crate::chip::Vendor;
use crate::emit::float_mode::Exchange;
use crate::emit::machine::Processor;
use crate::emit::mlir::cpu::Instructions;
use crate::emit::mlir::select::Isa;
use crate::emit::program::Program;
use crate::loops::{CACHE_LINE, Function, I32, I64, Inst, Linkage, Op, list};

/// Keeps a large frame from stepping over the stack's guard page.
const PROBES: &str = r#"passthrough = [["probe-stack", "inline-asm"]], "#;

impl Printer<'_> {
    /// The function's parameters and its body.
    fn finish(mut self) -> (String, String) {
        let body = &self.function.body;
        let params = self.names(&body.params);
        body.walk(&mut |inst| {
            if let Op::Stack(bytes) = inst.op {
                let count = self.temporary(I64, format_args!("arith.constant {bytes} : i64"));
                let result = self.name(inst.results[0]);
                self.line(format_args!(
                    "{result} = llvm.alloca {count} x i8 {{alignment = {CACHE_LINE}}} : (i64) -> !llvm.ptr"
                ));
            }
        });
        self.insts(&body.insts);
        self.operation(&Inst {
            op: Op::Return,
            args: body.yields.clone(),
            regions: Vec::new(),
            results: Vec::new(),
        });
        (declared(&params), self.text)
    }
}

/// Where the functions of a CPU's module will run.
#[derive(Clone, Copy)]
pub(in crate::emit::mlir) enum CpuModule<'a> {
    /// In this process, which looks local functions up by name.
    Jit(Instructions),
    /// In another compiler's module, for any CPU that has this exchange.
    Embedded(&'static Exchange),
    Object(&'a Program<'a>, Option<&'static Exchange>),
}

impl CpuModule<'_> {
    pub fn print(self, functions: &[Function]) -> String {
        let mut text = match self {
            Self::Object(program, _) => {
                format!(
                    "module attributes {{llvm.target_triple = \"{}\"}} {{\n",
                    program.machines[0].llvm_triple()
                )
            }
            _ => "module {\n".to_owned(),
        };
        if let Self::Object(program, _) = self
            && program.machines[0].processor == Processor::Riscv64
        {
            // To LLVM, the triple alone means an ABI without floats.
            text +=
                "  llvm.module_flags [#llvm.mlir.module_flag<error, \"target-abi\", \"lp64d\">]\n";
        }
        text.extend(functions.iter().map(|function| self.function(function)));
        text + "}\n"
    }

    fn function(self, function: &Function) -> String {
        let name = &function.name;
        let mut text = String::new();
        if function.has(&Op::Static) {
            text += &format!(
                "  llvm.mlir.global internal @{name}.memory(0 : i64) {{alignment = 8}} : i64\n"
            );
        }
        if function.has(&Op::AuxiliaryValue) {
            text += "  llvm.func @getauxval(i64) -> i64\n";
        }
        let (instructions, exchange) = match self {
            Self::Jit(instructions) => (instructions, None),
            Self::Embedded(exchange) => (Instructions::Portable, Some(exchange)),
            Self::Object(program, exchange) => {
                let machine = &program.machines[program.level_of(function)];
                (Instructions::of(machine), exchange)
            }
        };
        let is_local = function.linkage == Linkage::Local;
        let linkage = if is_local && !matches!(self, Self::Jit(_)) {
            "internal "
        } else {
            ""
        };
        let result = match function.body.yields.first().map(|result| result.ty) {
            None => "",
            // RISC-V's callers count on an `int` coming back with its sign extended.
            Some(I32) => " -> (i32 {llvm.signext})",
            Some(_) => " -> i64",
        };
        let attributes = self.attributes(function);
        let (params, body) = Printer::new(function, Isa::Cpu(instructions), exchange).finish();
        text + &format!(
            "  llvm.func {linkage}@{name}({params}){result} attributes {{{attributes}}} {{\n{body}  }}\n"
        )
    }

    /// A function's attributes. Only local ones enable vector features, so that exported ones can
    /// run on an older CPU and report it.
    fn attributes(self, function: &Function) -> String {
        let is_local = function.linkage == Linkage::Local;
        let mut attributes = String::new();
        let mut has_probes = matches!(self, Self::Jit(_));
        if let Self::Object(program, _) = self {
            let machine = &program.machines[program.level_of(function)];
            match machine.processor {
                Processor::X86(level) if is_local => {
                    attributes = format!("target_cpu = \"{level}\", ")
                }
                Processor::X86(_) | Processor::Aarch64 => {}
                // To LLVM, the triple alone means a CPU that cannot multiply.
                Processor::Riscv64 => {
                    let vectors = if is_local { r#", "+v""# } else { "" };
                    attributes = format!(
                        r#"target_features = #llvm.target_features<["+m", "+a", "+f", "+d", "+c"{vectors}]>, "#
                    );
                }
                Processor::Wasm32 => {
                    let features =
                        list(machine.features().iter().map(|name| format!("\"+{name}\"")));
                    attributes = format!("target_features = #llvm.target_features<[{features}]>, ");
                }
            }
            // Windows has probes of its own, and no other kind. WebAssembly has no guard page.
            has_probes = machine.triple.operating_system != OperatingSystem::Windows
                && machine.processor != Processor::Wasm32;
        }
        if is_local {
            attributes += if has_probes { PROBES } else { "" };
            // In a caller's optimized module, a phase must keep its frame to itself, and its work
            // between the changes of the floating-point mode.
            attributes += "no_inline, ";
        }
        attributes + "no_unwind"
    }
}

/// A module for any CPU that has this exchange.
pub(crate) fn portable_text(functions: &[Function], exchange: &'static Exchange) -> String {
    CpuModule::Embedded(exchange).print(functions)
}

pub(in crate::emit::mlir) fn gpu_module(functions: &[Function], chip: Chip) -> String {
    let mut text =
        "module attributes {gpu.container_module} {\ngpu.module @narrowcast {\n".to_owned();
    for function in functions {
        let Linkage::Launched {
            threads,
            shared_bytes,
        } = function.linkage
        else {
            unreachable!("a GPU's functions call no others")
        };
        // These attributes tell the register allocator how large a block can be. Without a least
        // number of blocks, `ptxas` spills a register or two where that lets one more block run.
        let attributes = match chip.vendor() {
            Vendor::Nvidia => {
                format!("nvvm.maxntid = array<i32: {threads}, 1, 1>, nvvm.minctasm = 1 : i32")
            }
            Vendor::Amd => format!("rocdl.flat_work_group_size = \"1,{threads}\""),
        };
        let name = &function.name;
        let (params, body) = Printer::new(function, Isa::Gpu(chip), None).finish();
        text += &format!(
            "  gpu.func @{name}({params}) kernel attributes {{{attributes}}} {{\n{body}  }}\n"
        );
        if shared_bytes > 0 {
            text += &format!(
                "  llvm.mlir.global internal @{name}_shared() {{addr_space = 3 : i32, alignment = 16 : i64}} \
                 : !llvm.array<{shared_bytes} x i8>\n"
            );
        }
    }
    text + "}\n}\n"
}

/// A `func.func` with one block, for a chip or any CPU. As far as types are given, its parameters and results
/// have them.
pub(crate) fn fragment(
    function: &Function,
    [params, results]: [&[MlirType]; 2],
    chip: Option<Chip>,
    exchange: Option<&'static Exchange>,
) -> String {
    let mut p = Printer::new(
        function,
        chip.map_or(Isa::Cpu(Instructions::Portable), Isa::Gpu),
        exchange,
    );
    p.selector.is_fragment = true;
    let is_wrapped = |outer: MlirType| outer.is_vector && outer.ty.lanes == 1;
    let mut outer_params = p.names(&function.body.params);
    for (param, &outer) in outer_params
        .iter_mut()
        .zip(params)
        .filter(|(_, outer)| is_wrapped(**outer))
    {
        let inner = std::mem::replace(
            param,
            SsaName {
                number: p.fresh_number(),
                ty: outer,
            },
        );
        p.line(format_args!(
            "{inner} = vector.extract {param}[0] : {} from {outer}",
            inner.ty
        ));
    }
    p.insts(&function.body.insts);
    let mut outer_results = p.names(&function.body.yields);
    for (result, &outer) in outer_results
        .iter_mut()
        .zip(results)
        .filter(|(_, outer)| is_wrapped(**outer))
    {
        *result = p.temporary(
            outer,
            format_args!("vector.broadcast {result} : {} to {outer}", result.ty),
        );
    }
    p.line(format_args!("return {}", typed(&outer_results)));
    format!(
        "func.func @run({}) -> ({}) {{\n{}}}",
        declared(&outer_params),
        types(&outer_results),
        p.text
    )
}

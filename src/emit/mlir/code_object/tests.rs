//! The linker against LLVM's own.

use std::fs;
use std::process::Command;

use narrowcast_ir::internal::Signature;
use narrowcast_ir::{Dtype, Operation, Recipe};
use object::build::elf::{Builder, SectionData, Symbol};

use super::link;
use crate::Chip;
use crate::emit::mlir::object::Form;
use crate::emit::mlir::{find_linker, gpu};
use crate::schedule::gpu::GpuKernel;
use crate::spec::Spec;

/// No kernel of ours reads a table from memory, but LLVM may come to make one.
const WITH_TABLE: &str = r#"module attributes {gpu.container_module} { gpu.module @narrowcast {
  llvm.mlir.global internal constant @table(dense<[3, 1, 4, 1, 5]> : tensor<5xi32>) {addr_space = 4 : i32} : !llvm.array<5 x i32>
  gpu.func @look_up(%index: i64, %out: !llvm.ptr<1>) kernel {
    %table = llvm.mlir.addressof @table : !llvm.ptr<4>
    %entry = llvm.getelementptr %table[%index] : (!llvm.ptr<4>, i64) -> !llvm.ptr<4>, i32
    %value = llvm.load %entry : !llvm.ptr<4> -> i32
    llvm.store %value, %out : i32, !llvm.ptr<1>
    gpu.return
} } }"#;

/// LLD puts code and constants this much higher, which leaves room for its tables.
const HIGHER: u64 = 1 << 20;

fn symbol_facts<const DYNAMIC: bool>(own: &Symbol<DYNAMIC>, base: u64) -> String {
    format!(
        "{:?}",
        (
            &own.name,
            own.st_value - base,
            own.st_size,
            own.st_info,
            own.st_other
        )
    )
}

/// All that ROCm's loader reads, with addresses from `base` on, in a form to compare.
fn as_loaded(bytes: &[u8], base: u64) -> Vec<String> {
    let file = Builder::read64(bytes).unwrap();
    let header = &file.header;
    let mut facts = vec![format!(
        "{:?}",
        (
            header.os_abi,
            header.abi_version,
            header.e_type,
            header.e_machine,
            header.e_flags
        )
    )];
    for section in file.sections.iter().filter(|section| section.is_alloc()) {
        let (SectionData::Data(data) | SectionData::Note(data)) = &section.data else {
            continue;
        };
        let holders = file
            .segments
            .iter()
            .filter(|segment| segment.sections.contains(&section.id()));
        for segment in holders {
            let start = (segment.p_offset + section.sh_addr - segment.p_vaddr) as usize;
            assert_eq!(bytes[start..][..data.len()], **data);
            facts.push(format!(
                "{} in {} with {}: {data:?}",
                section.name, segment.p_type, segment.p_flags
            ));
        }
    }
    let globals = file
        .symbols
        .iter()
        .filter(|symbol| symbol.st_bind() != object::elf::STB_LOCAL);
    facts.extend(globals.map(|own| symbol_facts(own, base)));
    facts.extend(
        file.dynamic_symbols
            .iter()
            .map(|own| symbol_facts(own, base)),
    );
    facts.sort();
    facts
}

#[test]
fn code_objects_hold_what_lld_puts_at_the_same_addresses() {
    let Some(lld) = find_linker("ld.lld") else {
        assert!(std::env::var_os("CI").is_none(), "CI needs ld.lld");
        return eprintln!("skipped: ld.lld is not installed");
    };
    let module = |preset, chip| {
        let signature = Signature::new(
            &Recipe::preset(preset).unwrap(),
            Operation::Quantize,
            Dtype::Bf16,
        );
        gpu::module(&GpuKernel::new(&Spec::new(signature), chip).unwrap()).unwrap()
    };
    for (text, chip) in [
        (module("nvfp4", Chip::Gfx950), Chip::Gfx950),
        (module("torchao/float8-per-row", Chip::Gfx90a), Chip::Gfx90a),
        (WITH_TABLE.to_owned(), Chip::Gfx942),
    ] {
        let object = gpu::for_amd(&text, chip, Form::Object).unwrap();
        let ours = link(&object).unwrap();
        let file = Builder::read64(&ours[..]).unwrap();
        let starts = file
            .sections
            .iter()
            .filter(|section| section.is_alloc() && matches!(section.data, SectionData::Data(_)));
        let starts = starts.map(|section| {
            format!(
                "--section-start={}={:#x}",
                section.name,
                HIGHER + section.sh_addr
            )
        });
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("k.o"), &object).unwrap();
        let mut command = Command::new(&lld);
        command
            .args(["-shared", "k.o", "-o", "k.hsaco"])
            .args(starts)
            .current_dir(&folder);
        assert!(command.status().unwrap().success());
        let theirs = fs::read(folder.path().join("k.hsaco")).unwrap();
        assert_eq!(as_loaded(&ours, 0), as_loaded(&theirs, HIGHER), "{chip}");
    }
}

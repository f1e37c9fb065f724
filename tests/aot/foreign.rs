//! Mach-O and COFF: LLD links each into its system's shared library, and those for x86-64 are
//! loaded and run here.

use std::fs;
use std::path::Path;

use narrowcast::aot::Library;
use narrowcast::{Backend, Operation};
use object::Object;

use crate::aot::cases::{CASES, Case};
use crate::aot::support::{BACKENDS, llvm_tool, run, write};
use crate::tools::is_installed;

/// What the systems' own C libraries and compilers would supply.
const X86_MACOS: &str = ".globl _memcpy; _memcpy: mov %rdi, %rax; mov %rdx, %rcx; rep movsb; ret";
const X86_WINDOWS: &str = ".globl memcpy, __chkstk, ___chkstk_ms, _fltused
    memcpy: mov %rcx, %rax; push %rsi; push %rdi; mov %rcx, %rdi; mov %rdx, %rsi; mov %r8, %rcx; rep movsb
    pop %rdi; pop %rsi; _fltused: __chkstk: ___chkstk_ms: ret";
const NEVER_RUN: &str = ".globl _memcpy, memcpy, __chkstk\n_memcpy:\nmemcpy:\n__chkstk:\nret";

/// The address of an exported symbol.
pub fn export(library: &object::File, name: &str) -> Option<u64> {
    let is_it = |symbol: &[u8]| symbol.strip_prefix(b"_").unwrap_or(symbol) == name.as_bytes();
    library
        .exports()
        .unwrap()
        .iter()
        .find(|export| is_it(export.name()))
        .map(|export| export.address())
}

/// The library's file. It is linked from the kernels' static libraries, so their indices must be
/// right.
fn link(folder: &Path, cases: &[Case], triple: &str, backend: Backend, support: &str) -> Vec<u8> {
    fs::write(folder.join("support.s"), support).unwrap();
    run(
        folder,
        &llvm_tool("llvm-mc"),
        &[
            "support.s",
            "--triple",
            triple,
            "--filetype=obj",
            "-o",
            "support.o",
        ],
    );
    let is_apple = triple.contains("apple");
    let head = match triple.split_once('-').unwrap().0 {
        "x86_64" if is_apple => {
            "-dylib -arch x86_64 -platform_version macos 11.0 11.0 -fatal_warnings -o linked"
        }
        _ if is_apple => {
            "-dylib -arch arm64 -platform_version macos 11.0 11.0 -fatal_warnings -o linked"
        }
        _ => "/dll /noentry /nodefaultlib /WX /out:linked",
    };
    let mut args = format!("{head} support.o");
    for case in cases {
        write(
            folder,
            &case
                .builder()
                .target(triple.parse().unwrap())
                .backend(backend)
                .library(Library::Static),
        );
        let name = &case.name;
        args += &if triple.contains("msvc") {
            format!(" {name}.lib")
        } else {
            format!(" lib{name}.a")
        };
        for &(operation, _) in &case.operations {
            args += &format!(
                "{}{}",
                if is_apple { " -u _" } else { " /export:" },
                case.function(operation)
            );
        }
    }
    run(
        folder,
        &llvm_tool(if is_apple { "ld64.lld" } else { "lld-link" }),
        &args.split(' ').collect::<Vec<_>>(),
    );
    fs::read(folder.join("linked")).unwrap()
}

#[test]
fn objects_for_macos_and_windows_link_and_those_for_x86_64_match_the_reference() {
    if !["llvm-mc", "ld64.lld", "lld-link"]
        .map(llvm_tool)
        .iter()
        .all(is_installed)
    {
        return;
    }
    let fused = CASES
        .iter()
        .rfind(|case| case.recipe.name().ends_with("gradients"))
        .unwrap();
    for (triple, support, cases) in [
        ("x86_64-apple-darwin", X86_MACOS, &CASES[..2]),
        ("x86_64-pc-windows-msvc", X86_WINDOWS, &CASES[..2]),
        (
            "x86_64-pc-windows-msvc",
            X86_WINDOWS,
            std::slice::from_ref(fused),
        ),
        ("x86_64-pc-windows-gnu", X86_WINDOWS, &CASES[..1]),
        ("aarch64-apple-darwin", NEVER_RUN, &CASES[..1]),
        ("aarch64-pc-windows-msvc", NEVER_RUN, &CASES[..1]),
    ] {
        for &backend in BACKENDS {
            let bytes = link(
                tempfile::tempdir().unwrap().path(),
                cases,
                triple,
                backend,
                support,
            );
            let library = object::File::parse(&bytes[..]).unwrap();
            assert!(
                export(&library, &cases[0].function(Operation::Quantize)).is_some(),
                "{triple} {backend}"
            );
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            if triple.starts_with("x86_64") {
                loaded::assert_matches_the_reference(
                    &library,
                    cases,
                    &format!("{triple} {backend}"),
                );
            }
        }
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod loaded {
    use narrowcast::abi::{Args, Buffer};
    use object::{BinaryFormat, Object, ObjectSection, ObjectSegment};

    use crate::aot::cases::{Call, Case, Groups, ORIGIN, SEED, UNWRITTEN};

    /// The library is put at another address than its own, and only its table of addresses is
    /// relocated.
    pub fn assert_matches_the_reference(library: &object::File, cases: &[Case], what: &str) {
        let base = library.relative_address_base();
        let end = library
            .segments()
            .map(|segment| segment.address() + segment.size())
            .max()
            .unwrap();
        let mut memory = region::alloc(
            (end - base) as usize,
            region::Protection::READ_WRITE_EXECUTE,
        )
        .unwrap();
        // SAFETY: the allocation has this length, and nothing else refers to it.
        let image =
            unsafe { std::slice::from_raw_parts_mut(memory.as_mut_ptr::<u8>(), memory.len()) };
        for segment in library.segments() {
            let data = segment.data().unwrap();
            image[(segment.address() - base) as usize..][..data.len()].copy_from_slice(data);
        }
        let table = ["__got", ".rdata"]
            .into_iter()
            .filter_map(|name| library.section_by_name(name));
        let moved = image.as_ptr() as u64;
        for at in table
            .flat_map(|section| (section.address()..section.address() + section.size()).step_by(8))
        {
            let word = image[(at - base) as usize..].first_chunk_mut().unwrap();
            if (base..end).contains(&u64::from_le_bytes(*word)) {
                *word = (u64::from_le_bytes(*word) - base + moved).to_le_bytes();
            }
        }
        for case in cases {
            for (operation, calls) in &case.operations {
                let start = image[(super::export(library, &case.function(*operation)).unwrap()
                    - base) as usize..]
                    .as_ptr();
                // SAFETY: the function has this signature in its system's convention, and `check`
                // passes whole buffers.
                let function = |args: &Args| unsafe {
                    if library.format() == BinaryFormat::Pe {
                        std::mem::transmute::<*const u8, extern "win64" fn(&Args) -> i32>(start)(
                            args,
                        )
                    } else {
                        std::mem::transmute::<*const u8, extern "sysv64" fn(&Args) -> i32>(start)(
                            args,
                        )
                    }
                };
                calls.iter().for_each(|call| check(call, function, what));
            }
        }
    }

    fn check(call: &Call, function: impl Fn(&Args) -> i32, what: &str) {
        let mut reads = call.reads.clone();
        let mut writes = call.writes.clone();
        let mut args = Args::default();
        writes
            .iter_mut()
            .for_each(|(_, bytes)| bytes.fill(UNWRITTEN));
        [args.rows, args.columns, args.input_stride] = call.shape;
        (
            args.output_stride,
            args.seed,
            [args.row_origin, args.column_origin],
        ) = (args.input_stride, SEED, ORIGIN);
        match call.groups {
            Groups::None => {}
            Groups::Stack(count) => args.groups = count,
            Groups::Ends(ends) => (args.groups, args.group_ends) = (ends.len(), ends.as_ptr()),
        }
        for (buffer, bytes) in reads.iter_mut().chain(&mut writes) {
            let start: *mut std::ffi::c_void = bytes.as_mut_ptr().cast();
            match buffer {
                Buffer::Input => args.input = start,
                Buffer::Output => args.output = start,
                Buffer::GlobalScale => args.global_scale = start,
                Buffer::Scales => args.scales = start,
                Buffer::Codes => args.codes = start,
                Buffer::ColumnGlobalScale => args.column_global_scale = start,
                Buffer::ColumnScales => args.column_scales = start,
                Buffer::ColumnCodes => args.column_codes = start,
                other => panic!("no case has {other:?}"),
            }
        }
        assert_eq!(function(&args), 0, "{what}");
        assert!(writes == call.writes, "{what}: {:?}", call.shape);
    }
}

//! Static and shared libraries of a kernel's objects.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::process::Command;

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use narrowcast_ir::named_enum;
use target_lexicon::{BinaryFormat, Environment, Triple};

use super::File;
use crate::emit::machine::Machine;
use crate::emit::standalone::{Object, Standalone};
use crate::name::Name;
use crate::{Error, Result};

named_enum! {
    /// A library that holds a CPU's kernel.
    #[non_exhaustive]
    pub enum Library as "kind of library" {
        /// `libNAME.a`, or `NAME.lib` for MSVC. Writing it needs no other program.
        Static = "static",
        /// `libNAME.so` or `libNAME.dylib`, which a C compiler links. There is none for Windows.
        /// For wasm32 it is `NAME.wasm`, a module without imports, which `wasm-ld` links.
        Shared = "shared",
    }
}

pub(super) fn archive(name: &Name, machine: &Machine, object: &File) -> Result<File> {
    let (kind, name) = match (machine.object_format(), machine.triple.environment) {
        (BinaryFormat::Macho, _) => (ArchiveKind::Darwin, format!("lib{name}.a")),
        (_, Environment::Msvc) => (ArchiveKind::Coff, format!("{name}.lib")),
        _ => (ArchiveKind::Gnu, format!("lib{name}.a")),
    };
    let members = [NewArchiveMember::new(
        &object.bytes,
        &DEFAULT_OBJECT_READER,
        object.name.clone(),
    )];
    let mut bytes = Cursor::new(Vec::new());
    write_archive_to_stream(&mut bytes, &members, kind, false, None)
        .map_err(|error| Error::Compile(format!("cannot archive the object: {error}")))?;
    Ok(File {
        name,
        bytes: bytes.into_inner(),
    })
}

pub(super) fn shared(kernel: &Standalone, object: &Object, linker: Option<&OsStr>) -> Result<File> {
    let name = kernel.exports().name;
    let triple = &kernel.machine().triple;
    let host = Triple::host();
    let is_native =
        (triple.architecture, triple.binary_format) == (host.architecture, host.binary_format);
    let with_compiler = |library: String, own_name: &str| {
        let flags = vec!["-shared".to_owned(), format!("-Wl,{own_name}{library}")];
        (library, flags, is_native.then(|| PathBuf::from("cc")))
    };
    let (library, flags, usual_linker) = match kernel.machine().object_format() {
        BinaryFormat::Elf => with_compiler(format!("lib{name}.so"), "-soname,"),
        BinaryFormat::Macho => with_compiler(format!("lib{name}.dylib"), "-install_name,@rpath/"),
        #[cfg(feature = "mlir")]
        BinaryFormat::Wasm => {
            let linker = crate::emit::mlir::find_linker("wasm-ld").unwrap_or("wasm-ld".into());
            (format!("{name}.wasm"), wasm_flags(object), Some(linker))
        }
        _ => {
            return Err(Error::Choice(
                "there is no shared library for Windows: link the object into your DLL".into(),
            ));
        }
    };
    let Some(linker) = linker.map(PathBuf::from).or(usual_linker) else {
        return Err(Error::Choice(format!(
            "a shared library for {triple} needs its C compiler named as the linker"
        )));
    };
    let object = File::new(name, "o", &object.bytes[..]);
    let bytes = link(&linker, &flags, &object, &library)
        .map_err(|error| Error::Link(format!("{}: {error}", linker.display())))?;
    Ok(File {
        name: library,
        bytes,
    })
}

/// The module exports the C functions and its memory. That starts with the stack, so that an
/// overflow would trap, and is the caller's from `__heap_base` on.
#[cfg(feature = "mlir")]
fn wasm_flags(object: &Object) -> Vec<String> {
    let stack = format!("-zstack-size={}", object.stack_bytes());
    let flags = [
        "--no-entry",
        "--export-dynamic",
        "--export=__heap_base",
        "--stack-first",
        &stack,
    ];
    flags.map(str::to_owned).into()
}

fn link(linker: &Path, flags: &[String], object: &File, library: &str) -> io::Result<Vec<u8>> {
    // Names without a folder keep the temporary one out of the library.
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join(&object.name), &object.bytes)?;
    let has_folder = linker.components().count() > 1;
    let output = Command::new(if has_folder {
        std::path::absolute(linker)?
    } else {
        linker.into()
    })
    .args(flags)
    .args([&object.name, "-o", library])
    .current_dir(&folder)
    .output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "{}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        )));
    }
    fs::read(folder.path().join(library))
}

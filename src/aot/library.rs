//! Static and shared libraries of a kernel's objects.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Cursor};
use std::process::Command;

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use narrowcast_ir::named_enum;
use target_lexicon::{BinaryFormat, Environment, Triple};

use super::File;
use crate::emit::machine::Machine;
use crate::name::Name;
use crate::{Error, Result};

named_enum! {
    /// A library that holds a CPU's kernel.
    #[non_exhaustive]
    pub enum Library as "kind of library" {
        /// `libNAME.a`, or `NAME.lib` for MSVC. Writing it needs no other program.
        Static = "static",
        /// `libNAME.so` or `libNAME.dylib`, which a C compiler links. There is none for Windows.
        Shared = "shared",
    }
}

pub(super) fn archive(name: &Name, machine: &Machine, objects: &[File]) -> Result<File> {
    let (kind, name) = match (machine.triple.binary_format, machine.triple.environment) {
        (BinaryFormat::Macho, _) => (ArchiveKind::Darwin, format!("lib{name}.a")),
        (_, Environment::Msvc) => (ArchiveKind::Coff, format!("{name}.lib")),
        _ => (ArchiveKind::Gnu, format!("lib{name}.a")),
    };
    let members: Vec<_> = objects
        .iter()
        .map(|object| {
            NewArchiveMember::new(&object.bytes, &DEFAULT_OBJECT_READER, object.name.clone())
        })
        .collect();
    let mut bytes = Cursor::new(Vec::new());
    write_archive_to_stream(&mut bytes, &members, kind, false, None)
        .map_err(|error| Error::Compile(format!("cannot archive the object: {error}")))?;
    Ok(File {
        name,
        bytes: bytes.into_inner(),
    })
}

pub(super) fn shared(
    name: &Name,
    machine: &Machine,
    object: &File,
    linker: Option<&OsStr>,
) -> Result<File> {
    let triple = &machine.triple;
    let host = Triple::host();
    let (library, own_name) = match triple.binary_format {
        BinaryFormat::Elf => (format!("lib{name}.so"), "-soname,"),
        BinaryFormat::Macho => (format!("lib{name}.dylib"), "-install_name,@rpath/"),
        _ => {
            return Err(Error::Choice(
                "there is no shared library for Windows: link the object into your DLL".into(),
            ));
        }
    };
    let is_native =
        (triple.architecture, triple.binary_format) == (host.architecture, host.binary_format);
    let Some(linker) = linker.or(is_native.then_some("cc".as_ref())) else {
        return Err(Error::Choice(format!(
            "a shared library for {triple} needs its C compiler named as the linker"
        )));
    };
    let link = || -> io::Result<Vec<u8>> {
        // Names without a folder keep the temporary one out of the library.
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join(&object.name), &object.bytes)?;
        let has_folder = std::path::Path::new(linker).components().count() > 1;
        let output = Command::new(if has_folder {
            std::path::absolute(linker)?
        } else {
            linker.into()
        })
        .args([
            "-shared",
            &format!("-Wl,{own_name}{library}"),
            &object.name,
            "-o",
            &library,
        ])
        .current_dir(&folder)
        .output()?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "{}\n{}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim_end()
            )));
        }
        fs::read(folder.path().join(&library))
    };
    let bytes = link().map_err(|error| Error::Link(format!("{}: {error}", linker.display())))?;
    Ok(File {
        name: library,
        bytes,
    })
}

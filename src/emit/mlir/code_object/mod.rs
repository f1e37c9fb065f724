//! Links one AMD object into the shared object that ROCm loads.
//!
//! A kernel refers to nothing outside itself, so this only gives its sections addresses and exports its
//! symbols. LLVM's linker would be a program that users must install, or a library that links every
//! target of LLVM.

#[cfg(test)]
mod tests;

use object::build::elf::{Builder, Dynamic, Relocation, SectionData, SectionId};
use object::elf::{self, PF_R, PF_W, PF_X, SHF_ALLOC, SHF_WRITE};

use crate::{Error, Result};

const PAGE: u64 = 0x1000;
/// Three to load, the dynamic section and the notes.
const SEGMENTS: usize = 5;

const R_AMDGPU_REL64: u32 = 5;
const R_AMDGPU_REL32_LO: u32 = 10;
const R_AMDGPU_REL32_HI: u32 = 11;

pub(super) fn link(object: &[u8]) -> Result<Vec<u8>> {
    let mut file = Builder::read64(object).map_err(failure)?;
    file.header.e_type = elf::ET_DYN;
    let mut relocations = Vec::new();
    for section in file
        .sections
        .iter_mut()
        .filter(|section| !section.is_alloc())
    {
        if let (SectionData::Relocation(own), Some(target)) =
            (&section.data, section.sh_info_section)
        {
            relocations.extend(own.iter().map(|&relocation| (target, relocation)));
        }
        section.delete = !matches!(section.data, SectionData::Symbol | SectionData::String);
    }
    add_tables(&mut file);
    lay_out(&mut file);
    for (section, relocation) in relocations {
        relocate(&mut file, section, relocation)?;
    }
    let mut bytes = Vec::new();
    file.write(&mut bytes).map_err(failure)?;
    Ok(bytes)
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Compile(format!("cannot link the code object: {cause}"))
}

/// Exports the global symbols. ROCm reads them from either table of symbols, depending on its release.
fn add_tables(file: &mut Builder) {
    for symbol in file
        .symbols
        .iter()
        .filter(|symbol| symbol.st_bind() != elf::STB_LOCAL)
    {
        let exported = file.dynamic_symbols.add();
        (exported.name, exported.section) = (symbol.name.clone(), symbol.section);
        (exported.st_info, exported.st_other) = (symbol.st_info, symbol.st_other);
        (exported.st_value, exported.st_size) = (symbol.st_value, symbol.st_size);
    }
    file.hash_bucket_count = 1;

    let mut tags = Vec::from(
        [elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_STRSZ, elf::DT_HASH]
            .map(|tag| Dynamic::Auto { tag }),
    );
    tags.push(Dynamic::Integer {
        tag: elf::DT_SYMENT,
        val: file.class().sym_size() as u64,
    });
    let entry_size = file.class().dyn_size() as u64;
    let mut add = |name: &'static str, ty, flags: u32, data| {
        let section = file.sections.add();
        (section.name, section.sh_type, section.data) = (name.into(), ty, data);
        (section.sh_flags, section.sh_addralign) = (flags.into(), 8);
        section.id()
    };
    add(
        ".dynsym",
        elf::SHT_DYNSYM,
        SHF_ALLOC,
        SectionData::DynamicSymbol,
    );
    add(".hash", elf::SHT_HASH, SHF_ALLOC, SectionData::Hash);
    let strings = add(
        ".dynstr",
        elf::SHT_STRTAB,
        SHF_ALLOC,
        SectionData::DynamicString,
    );
    let dynamic = add(
        ".dynamic",
        elf::SHT_DYNAMIC,
        SHF_ALLOC | SHF_WRITE,
        SectionData::Dynamic(tags),
    );
    add(".shstrtab", elf::SHT_STRTAB, 0, SectionData::SectionString);
    let dynamic = file.sections.get_mut(dynamic);
    (dynamic.sh_link_section, dynamic.sh_entsize) = (Some(strings), entry_size);
}

/// Gives each section and symbol its address.
fn lay_out(file: &mut Builder) {
    file.set_section_sizes();
    let start = file.file_header_size() as u64;
    let size = (SEGMENTS * file.class().program_header_size()) as u64;
    file.header.e_phoff = start;
    for flags in [PF_R, PF_R | PF_X, PF_R | PF_W] {
        let segment = file.segments.add_load_segment(flags, PAGE);
        if flags == PF_R {
            (segment.p_filesz, segment.p_memsz) = (start + size, start + size);
        }
        let sections = file.sections.iter_mut();
        for section in sections.filter(|section| section.is_alloc() && section.p_flags() == flags) {
            segment.append_section(section);
        }
    }
    for (ty, of_section) in [
        (elf::PT_DYNAMIC, elf::SHT_DYNAMIC),
        (elf::PT_NOTE, elf::SHT_NOTE),
    ] {
        let segment = file.segments.add();
        for section in file
            .sections
            .iter_mut()
            .filter(|section| section.sh_type == of_section)
        {
            (segment.p_type, segment.p_flags, segment.p_align) =
                (ty, section.p_flags(), section.sh_addralign);
            segment.append_section(section);
        }
    }
    let address =
        |section: Option<SectionId>| section.map_or(0, |own| file.sections.get(own).sh_addr);
    file.symbols
        .iter_mut()
        .for_each(|symbol| symbol.st_value += address(symbol.section));
    file.dynamic_symbols
        .iter_mut()
        .for_each(|symbol| symbol.st_value += address(symbol.section));
}

/// Writes the distance to a symbol: from a kernel's descriptor to its code, or from code to a constant.
fn relocate(file: &mut Builder, section: SectionId, relocation: Relocation) -> Result<()> {
    let symbol = relocation.symbol.map(|symbol| file.symbols.get(symbol));
    let Some(symbol) = symbol.filter(|symbol| symbol.section.is_some()) else {
        return Err(failure("it needs a symbol from elsewhere"));
    };
    let section = file.sections.get_mut(section);
    let target = symbol.st_value.wrapping_add_signed(relocation.r_addend);
    let distance = target
        .wrapping_sub(section.sh_addr + relocation.r_offset)
        .to_le_bytes();
    let (bytes, SectionData::Data(data)) = (
        match relocation.r_type {
            R_AMDGPU_REL64 => &distance[..],
            R_AMDGPU_REL32_LO => &distance[..4],
            R_AMDGPU_REL32_HI => &distance[4..],
            other => return Err(failure(format!("it has a relocation of type {other}"))),
        },
        &mut section.data,
    ) else {
        return Err(failure("it relocates a section without bytes"));
    };
    data.to_mut()[relocation.r_offset as usize..][..bytes.len()].copy_from_slice(bytes);
    Ok(())
}

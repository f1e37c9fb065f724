//! From the GPU module to PTX or a code object.

use std::path::PathBuf;

use melior::ir::attribute::ArrayAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{AttributeLike, BlockLike};
use tempfile::TempDir;

use super::{Source, ptx};
use crate::backend::Spec;
use crate::backend::gpu::Binary;
use crate::backend::mlir::pipeline::{Session, on_large_stack};
use crate::chip::{Capabilities, Vendor};
use crate::{Chip, Error, Result};

/// The passes that leave only the `llvm` dialect and the vendor's own.
pub(in crate::backend) fn lowering(chip: Chip) -> String {
    let to_vendor = match chip.vendor() {
        Vendor::Nvidia => "convert-gpu-to-nvvm".to_owned(),
        Vendor::Amd => format!("convert-gpu-to-rocdl{{chipset={}}}", chip.capabilities().processor),
    };
    format!("gpu.module(convert-scf-to-cf,{to_vendor},reconcile-unrealized-casts)")
}

pub(in crate::backend) fn compile(spec: &Spec, chip: Chip) -> Result<Binary> {
    let source = Source::new(spec, chip)?;
    let code = match chip.vendor() {
        Vendor::Nvidia => assembly(&source)?.into_bytes(),
        Vendor::Amd => {
            let toolkit = toolkit()?;
            serialize(&source, &format!("format=bin toolkit='{}'", toolkit.path().display()))?
        }
    };
    Ok(Binary { chip, plan: source.plan, code: code.into() })
}

/// PTX, or AMD's assembly language.
pub(in crate::backend) fn assembly(source: &Source) -> Result<String> {
    let text = String::from_utf8_lossy(&serialize(source, "format=isa")?).into_owned();
    Ok(if source.chip.vendor() == Vendor::Nvidia { ptx::with_scalar_sums(&text) } else { text })
}

fn serialize(source: &Source, options: &str) -> Result<Vec<u8>> {
    let Capabilities { vendor, processor, features, .. } = source.chip.capabilities();
    let target = match vendor {
        Vendor::Nvidia => format!("nvvm-attach-target{{chip={processor} features={features} O=3}}"),
        // Version 5 of the code object loads on more releases of ROCm than the default does.
        Vendor::Amd => format!("rocdl-attach-target{{chip={processor} features={features} abi=500 O=3}}"),
    };
    let passes = format!("{target},{},gpu-module-to-binary{{{options}}}", lowering(source.chip));
    let text = source.module()?;
    on_large_stack(|| {
        let session = Session::new();
        let mut module = session.parse(&text)?;
        session.run(&mut module, &passes)?;
        let objects = module.body().first_operation().and_then(|binary| binary.attribute("objects").ok());
        let object = objects.and_then(|objects| ArrayAttribute::try_from(objects).ok()?.element(0).ok());
        let object = object.ok_or_else(|| session.failure("MLIR made no GPU object"))?;
        // SAFETY: `gpu.binary` holds only object attributes, and their bytes live as long as the context.
        let code = unsafe { mlir_sys::mlirGPUObjectAttrGetObject(object.to_raw()) };
        // SAFETY: as above.
        Ok(unsafe { std::slice::from_raw_parts(code.data.cast::<u8>(), code.length) }.to_vec())
    })
}

/// A folder that has the linker where MLIR looks for it in ROCm, of which nothing else is needed.
fn toolkit() -> Result<TempDir> {
    let beside_mlir =
        option_env!("MLIR_SYS_220_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin/ld.lld"));
    let names = beside_mlir.into_iter().chain(["ld.lld-22".into(), "ld.lld".into()]);
    let linker = names.into_iter().find_map(|name| which::which(name).ok()).ok_or_else(|| {
        Error::Compile(
            "an AMD code object needs LLVM's linker: install lld-22, or put `ld.lld` on the PATH".into(),
        )
    })?;
    let link = || {
        let toolkit = TempDir::new()?;
        let folder = toolkit.path().join("llvm/bin");
        std::fs::create_dir_all(&folder)?;
        cfg_select! {
            unix => std::os::unix::fs::symlink(std::path::absolute(linker)?, folder.join("ld.lld"))?,
            _ => _ = std::fs::copy(linker, folder.join("ld.lld.exe"))?,
        }
        Ok(toolkit)
    };
    link().map_err(|error: std::io::Error| {
        Error::Compile(format!("cannot make a folder for the linker: {error}"))
    })
}

//! The dialects, passes and translations that kernels go through. Registering all of MLIR's would link
//! them all.

use std::sync::Once;

use melior::dialect::DialectRegistry;
use mlir_sys::{self as sys, MlirDialectHandle, MlirDialectRegistry};

const DIALECTS: &[unsafe extern "C" fn() -> MlirDialectHandle] = &[
    sys::mlirGetDialectHandle__arith__,
    sys::mlirGetDialectHandle__cf__,
    sys::mlirGetDialectHandle__func__,
    sys::mlirGetDialectHandle__gpu__,
    sys::mlirGetDialectHandle__llvm__,
    sys::mlirGetDialectHandle__nvvm__,
    sys::mlirGetDialectHandle__rocdl__,
    sys::mlirGetDialectHandle__scf__,
    sys::mlirGetDialectHandle__vector__,
];

const PASSES: &[unsafe extern "C" fn()] = &[
    sys::mlirRegisterConversionConvertGpuOpsToNVVMOps,
    sys::mlirRegisterConversionConvertGpuOpsToROCDLOps,
    sys::mlirRegisterConversionConvertToLLVMPass,
    sys::mlirRegisterConversionConvertVectorToLLVMPass,
    sys::mlirRegisterConversionReconcileUnrealizedCastsPass,
    sys::mlirRegisterConversionSCFToControlFlowPass,
    sys::mlirRegisterGPUGpuModuleToBinaryPass,
    sys::mlirRegisterGPUGpuNVVMAttachTarget,
    sys::mlirRegisterGPUGpuROCDLAttachTarget,
    sys::mlirRegisterTransformsCSE,
];

/// Lists C++ functions of the type `void (mlir::DialectRegistry &)`, by the part of their mangled names
/// that tells them apart. MLIR's C API has them only all at once.
macro_rules! extensions {
    ($($name:literal,)*) => {
        &[$({
            unsafe extern "C" {
                #[link_name = concat!("_ZN4mlir", $name, "ERNS_15DialectRegistryE")]
                fn register(registry: MlirDialectRegistry);
            }
            register
        }),*]
    };
}

const EXTENSIONS: &[unsafe extern "C" fn(MlirDialectRegistry)] = extensions![
    // The conversions to the `llvm` dialect, for each dialect that the passes load.
    "5arith35registerConvertArithToLLVMInterface",
    "2cf41registerConvertControlFlowToLLVMInterface",
    "34registerConvertFuncToLLVMInterface",
    "36registerConvertMemRefToLLVMInterface",
    "34registerConvertNVVMToLLVMInterface",
    "2ub32registerConvertUBToLLVMInterface",
    "6vector36registerConvertVectorToLLVMInterface",
    // The translations to LLVM's own IR.
    "33registerBuiltinDialectTranslation",
    "29registerGPUDialectTranslation",
    "30registerLLVMDialectTranslation",
    "30registerNVVMDialectTranslation",
    "31registerROCDLDialectTranslation",
    // What `gpu-module-to-binary` calls.
    "3gpu56registerOffloadingLLVMTranslationInterfaceExternalModels",
    "4NVVM41registerNVVMTargetInterfaceExternalModels",
    "5ROCDL42registerROCDLTargetInterfaceExternalModels",
];

/// Also registers the passes, which belong to the process.
pub(super) fn registry() -> DialectRegistry {
    static ONCE: Once = Once::new();
    // SAFETY: each only adds to MLIR's list of passes.
    ONCE.call_once(|| PASSES.iter().for_each(|register| unsafe { register() }));
    let registry = DialectRegistry::new();
    for handle in DIALECTS {
        // SAFETY: the registry is alive, and the handle static.
        unsafe { sys::mlirDialectHandleInsertDialect(handle(), registry.to_raw()) };
    }
    for register in EXTENSIONS {
        // SAFETY: the C API's registry is a pointer to C++'s, which is how a reference is passed.
        unsafe { register(registry.to_raw()) };
    }
    registry
}

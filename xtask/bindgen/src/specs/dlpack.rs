use gral_xtask::wheels;

use crate::Spec;

pub const SPEC: Spec = Spec {
    name: "dlpack",
    file: "crates/gral/src/dlpack/generated.rs",
    target: "",
    functions: "",
    headers: |builder| {
        Ok(builder
            .clang_arg(format!("-I{}/tvm_ffi/include", wheels::TVM_FFI.headers()?.display()))
            // Only as C++ does the header give `DLDeviceType` a fixed type.
            .clang_args(["-x", "c++"])
            .header_contents("all.hpp", "#include <dlpack/dlpack.h>")
            .allowlist_type("DLManagedTensor(Versioned)?|DLDataTypeCode")
            .allowlist_var("DLPACK_(MAJOR_VERSION|FLAG_BITMASK_READ_ONLY)"))
    },
};
